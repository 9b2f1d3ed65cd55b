//go:build !wasm

package coroutine

import "iter"

func pull(seq iter.Seq[struct{}]) (next func() (struct{}, bool), stop func()) { return iter.Pull(seq) }
