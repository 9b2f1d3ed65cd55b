// Package ordertest checks that evloop runs callbacks in the same order as libuv and Node. It holds only tests.
//
// A seed gives a random program, which is a list of steps. Each callback, whichever it is, writes a line to a trace
// and then performs the next step: it starts, stops or closes things, and so causes further callbacks. The program runs
// on evloop with VirtualTime and on the peer with its clock made virtual, and the two traces must be identical.
//
// A plain go test compares evloop with the peers' traces recorded in testdata. Comparing it with the peers themselves,
// on fresh seeds, needs Linux, a C compiler and a prefix that holds libuv 1.52 and a Node linked to it:
//
//	micromamba create -p /tmp/peers -c conda-forge libuv=1.52 nodejs=26
//	go test ./internal/ordertest -peers /tmp/peers -seeds 2000
//
// A failure names its seed; -first SEED -seeds 1 runs that one again. After changing a generator or a driver, renew the
// recordings with -peers PREFIX -record.
//
// Where evloop differs from a peer on purpose, a comment in the driver or the generator starts with "Difference:".
package ordertest
