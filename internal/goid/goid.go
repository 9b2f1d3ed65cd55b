// Package goid tells goroutines apart, coroutines included.
package goid

// ID is never zero. It identifies a goroutine while that lives, and may then be reused.
type ID = uintptr
