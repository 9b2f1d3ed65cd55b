// Package browser tests examples/chat in headless Chromium. It has only tests.
//
//	go test ./browser -screenshot chat.png
package browser
