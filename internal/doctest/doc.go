// Package doctest holds the manual to the code. It has only tests.
//
// A plain go test runs the README's server, follows the relative links of every Markdown file, and looks for an
// Example of each public type. With -slow it also compiles every Go snippet, runs every example program, and installs
// the module as a user would:
//
//	go test ./internal/doctest -slow
//
// A snippet is a whole file, or top-level declarations whose imports are this module's, x/sys/unix or the standard library.
package doctest
