package evws

import (
	"fmt"

	"github.com/evloop/evloop/evws/internal/frame"
)

// The usual close codes. Those from 4000 to 4999 are the application's own.
const (
	StatusNormal          = 1000
	StatusGoingAway       = 1001
	StatusProtocolError   = frame.CodeProtocolError
	StatusUnsupportedData = 1003
	StatusNoStatus        = frame.CodeNoStatus // the close frame had no code; cannot be sent
	StatusAbnormal        = 1006               // there was no closing handshake; cannot be sent
	StatusInvalidData     = frame.CodeInvalidData
	StatusPolicyViolation = 1008
	StatusTooBig          = frame.CodeTooBig
	StatusInternalError   = 1011
	StatusTryAgainLater   = 1013
)

// CloseError is what [Conn.OnClose] gets for every end but a normal one.
type CloseError struct {
	Code   int
	Reason string
	// Remote says that the code and the reason are the peer's.
	Remote bool
	// Err is what else went wrong, such as [evloop.ErrBufferFull], os.ErrDeadlineExceeded
	// or io.ErrUnexpectedEOF. It is never nil with [StatusAbnormal].
	Err error
}

// Error gives the code, the reason in quotes, and the cause.
func (e *CloseError) Error() string {
	text := "evws: closed"
	if e.Remote {
		text += " by the peer"
	}
	text += fmt.Sprintf(" with code %d", e.Code)
	if e.Reason != "" {
		text += fmt.Sprintf(" %q", e.Reason)
	}
	if e.Err != nil {
		text += ": " + e.Err.Error()
	}
	return text
}

// Unwrap returns Err.
func (e *CloseError) Unwrap() error { return e.Err }

func (e *CloseError) isNormal() bool {
	return e.Err == nil && (e.Code == StatusNormal || e.Code == StatusNoStatus)
}
