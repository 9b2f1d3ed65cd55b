// Jsrun runs a JavaScript file on goja, with an evloop where Node has libuv.
//
//	go run ./jsrun jsrun/testdata/01-queues.js
//
// README.md lists what a script can use.
package main

import (
	"flag"
	"fmt"
	"os"
)

func main() {
	flag.Usage = func() { fmt.Fprintln(os.Stderr, "usage: jsrun file.js [argument ...]") }
	flag.Parse()
	if flag.NArg() == 0 {
		flag.Usage()
		os.Exit(2)
	}
	status, err := run(flag.Arg(0), flag.Args()[1:], os.Stdout, os.Stderr)
	if err != nil {
		fmt.Fprintln(os.Stderr, "jsrun:", err)
		status = 1
	}
	os.Exit(status)
}
