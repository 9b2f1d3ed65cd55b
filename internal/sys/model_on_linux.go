//go:build kqueuemodel

package sys

// likeDarwin makes the model's builds do without what macOS lacks.
const likeDarwin = true
