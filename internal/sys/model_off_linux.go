//go:build !kqueuemodel

package sys

const likeDarwin = false
