//go:build kqueuemodel && !portable

package sys

// likeDarwin makes the model's builds do without what macOS lacks, and follow its rules
// for sockets. See shutLikeDarwin.
const likeDarwin = true
