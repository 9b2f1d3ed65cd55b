// Package fault lets tests make the library's system calls fail or fall short. It does
// that only under the build tag "faults". Otherwise its functions return constants, and
// the compiler removes them together with the branches that depend on them.
package fault

// Call is a kind of system call.
type Call uint8

// The calls that ask this package first.
const (
	Read      Call = iota // from a stream
	Write                 // to a stream
	SpliceIn              // from a socket into the relay
	SpliceOut             // from the relay to a socket
	SendFile
	Receive // datagrams
	Send    // datagrams
	Accept
	Open // anything else that makes a descriptor
	Poll
)
