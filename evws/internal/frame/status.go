package frame

import (
	"encoding/binary"
	"unicode/utf8"
)

// The close codes that the codec itself has a use for.
const (
	CodeProtocolError = 1002
	CodeNoStatus      = 1005
	CodeInvalidData   = 1007
	CodeTooBig        = 1009
)

// MaxReason limits the bytes of a close frame's reason.
const MaxReason = MaxControl - 2

// A Violation is input that ends the connection, with the status to close it with.
type Violation struct {
	Code   int
	Reason string
}

// The violations that callers find for themselves in a compressed message.
var (
	ErrTooBig = &Violation{CodeTooBig, "message too big"}
	ErrUTF8   = &Violation{CodeInvalidData, "text is not UTF-8"}
)

var (
	errReservedBit    = &Violation{CodeProtocolError, "reserved bit set"}
	errReservedOpcode = &Violation{CodeProtocolError, "reserved opcode"}
	errControl        = &Violation{CodeProtocolError, "control frame fragmented or too long"}
	errLength         = &Violation{CodeProtocolError, "malformed frame length"}
	errMasking        = &Violation{CodeProtocolError, "frames must be masked by the client alone"}
	errNothingBegun   = &Violation{CodeProtocolError, "continuation without a message"}
	errUnfinished     = &Violation{CodeProtocolError, "new message inside a fragmented one"}
	errCloseCode      = &Violation{CodeProtocolError, "invalid close code"}
)

// ValidCode reports whether a close frame may carry code.
func ValidCode(code int) bool {
	return 1000 <= code && code <= 1003 || 1007 <= code && code <= 1014 || 3000 <= code && code <= 4999
}

// StatusPayload returns the payload of a close frame, which is empty for CodeNoStatus.
func StatusPayload(code int, reason string) []byte {
	if code == CodeNoStatus {
		return nil
	}
	return append(binary.BigEndian.AppendUint16(nil, uint16(code)), reason...)
}

// ParseStatus undoes StatusPayload.
func ParseStatus(p []byte) (code int, reason string, err *Violation) {
	switch {
	case len(p) == 0:
		return CodeNoStatus, "", nil
	case len(p) == 1 || !ValidCode(int(binary.BigEndian.Uint16(p))):
		return 0, "", errCloseCode
	case !utf8.Valid(p[2:]):
		return 0, "", ErrUTF8
	}
	return int(binary.BigEndian.Uint16(p)), string(p[2:]), nil
}
