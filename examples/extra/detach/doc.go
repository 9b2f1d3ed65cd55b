// Package detach tests that other libraries work on what Stream.Detach returns.
package detach
