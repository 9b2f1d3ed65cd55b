//go:build !kqueuemodel && !portable

package sys

const likeDarwin = false
