package deflate

import (
	"compress/flate"
	"io"

	"github.com/evloop/evloop/evws/internal/frame"
)

// Inflater inflates the messages of any number of connections. The zero Inflater is
// ready, and is for one goroutine at a time.
type Inflater struct {
	flate io.ReadCloser
	in    source
	probe [1]byte
}

// Window is the end of what a peer that keeps its context has sent. A nil *Window
// stands for a peer that keeps none.
type Window struct{ recent []byte }

// source is a payload, followed by the trailer.
type source struct {
	payload []byte
	trailer string
}

const (
	windowSize = 1 << maxBits
	// trailer is the marker that the sender left out, and then an empty final block.
	trailer = syncMarker + "\x01" + syncMarker
	// A sender may flush with a final block and go on. Each such restart copies the
	// window, so beyond a few they must be paid for in output.
	freeRestarts    = 16
	bytesPerRestart = 256
)

var errCorrupt = &frame.Violation{Code: frame.CodeInvalidData, Reason: "corrupt compressed data"}

// Inflate returns the message in a buffer that the caller must free. It stops as soon
// as the message passes limit.
func (f *Inflater) Inflate(payload []byte, limit int, window *Window, buffers *frame.Buffers) (*frame.Buffer, *frame.Violation) {
	f.in = source{payload, trailer}
	defer func() { f.in = source{} }()
	out := buffers.Grow(nil, min(len(payload), limit))
	for restarts := 0; len(f.in.payload) > 0; restarts++ {
		start := len(out.Bytes)
		if window != nil {
			f.restart(window.recent)
		} else {
			f.restart(out.Bytes)
		}
		var err *frame.Violation
		out, err = f.readStream(out, limit, buffers)
		cutShort := f.in.trailer != "" && f.in.trailer != trailer && f.in.trailer != trailer[len(syncMarker):]
		if err == nil && (cutShort || restarts > freeRestarts+start/bytesPerRestart) {
			err = errCorrupt
		}
		if err != nil {
			buffers.Free(out)
			return nil, err
		}
		window.add(out.Bytes[start:])
	}
	return out, nil
}

func (f *Inflater) restart(history []byte) {
	if f.flate == nil {
		f.flate = flate.NewReader(&f.in)
	}
	_ = f.flate.(flate.Resetter).Reset(&f.in, history) // it has no way to fail
}

// readStream appends to out until a final block has ended.
func (f *Inflater) readStream(out *frame.Buffer, limit int, buffers *frame.Buffers) (*frame.Buffer, *frame.Violation) {
	for {
		// A full buffer grows only once there is a byte to put in it.
		room := out.Bytes[len(out.Bytes):min(cap(out.Bytes), limit)]
		full := len(room) == 0
		if full {
			room = f.probe[:]
		}
		n, err := f.flate.Read(room)
		switch {
		case n > limit-len(out.Bytes):
			return out, frame.ErrTooBig
		case full:
			out = buffers.Append(out, room[:n])
		default:
			out.Bytes = out.Bytes[:len(out.Bytes)+n]
		}
		if err == io.EOF {
			return out, nil
		} else if err != nil {
			return out, errCorrupt
		}
	}
}

func (w *Window) add(p []byte) {
	if w == nil {
		return
	}
	p = p[max(len(p)-windowSize, 0):]
	w.recent = append(w.recent[max(len(w.recent)+len(p)-windowSize, 0):], p...)
}

func (s *source) ReadByte() (byte, error) {
	var b byte
	switch {
	case len(s.payload) > 0:
		b, s.payload = s.payload[0], s.payload[1:]
	case s.trailer != "":
		b, s.trailer = s.trailer[0], s.trailer[1:]
	default:
		return 0, io.EOF
	}
	return b, nil
}

func (s *source) Read(p []byte) (n int, err error) {
	switch {
	case len(s.payload) > 0:
		n = copy(p, s.payload)
		s.payload = s.payload[n:]
	case s.trailer != "":
		n = copy(p, s.trailer)
		s.trailer = s.trailer[n:]
	default:
		err = io.EOF
	}
	return n, err
}
