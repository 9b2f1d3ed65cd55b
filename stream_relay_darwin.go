package evloop

// macOS has no splice, so pipes always copy.

type (
	sharedRelay struct{} //nolint:unused // only a field has this type
	relayUse    struct{}
)

func (relayUse) noteSize(int)   {}
func (relayUse) canRelay() bool { return false }
func (relayUse) relay() bool    { return false }
func (relayUse) leaveRelay()    {}
