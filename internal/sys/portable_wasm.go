package sys

// DupFD returns fd itself, since WebAssembly has no duplicates. Close makes up for that.
func DupFD(fd int) (int, error) { return fd, nil }

// Close does nothing, since all that it is given is borrowed. See DupFD.
func Close(int) {}

// IsDevice reports false, since no terminal hangs up here.
func IsDevice(int) bool { return false }

// IsTerminal cannot tell.
func IsTerminal(int) bool { return false }

// PendingError cannot tell.
func PendingError(int) error { return nil }

// LostPeer cannot tell.
func LostPeer(int) error { return nil }

// Allows cannot tell, and leaves it to the read or write to fail.
func Allows(_, _ int) bool { return true }
