// The examples that need other libraries, kept apart so that evloop does not.
module github.com/evloop/evloop/examples/extra

go 1.26.0

require (
	github.com/fsnotify/fsnotify v1.10.1
	github.com/evloop/evloop v0.0.0
)

require golang.org/x/sys v0.50.0 // indirect

replace github.com/evloop/evloop => ../..
