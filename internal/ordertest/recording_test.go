package ordertest

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
)

// A recording is gzipped text. Each sample is this line, the trace and an empty line.
const sampleHeader = "seed %d program %x\n"

func recordingPath(peerName string) string { return filepath.Join("testdata", peerName+".trace.gz") }

func saveRecording(peerName string, samples []sample) error {
	var text, packed bytes.Buffer
	for _, s := range samples {
		fmt.Fprintf(&text, sampleHeader+"%s\n", s.seed, s.checksum, s.trace)
	}
	w := gzip.NewWriter(&packed)
	_, err := text.WriteTo(w)
	if err := errors.Join(err, w.Close()); err != nil {
		return err
	}
	return os.WriteFile(recordingPath(peerName), packed.Bytes(), 0o644)
}

func loadRecording(peerName string) ([]sample, error) {
	packed, err := os.ReadFile(recordingPath(peerName))
	if err != nil {
		return nil, err
	}
	r, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	text, err := io.ReadAll(r)
	if err != nil {
		return nil, err
	}
	var samples []sample
	for block := range strings.SplitSeq(strings.TrimSpace(string(text)), "\n\n") {
		var s sample
		if _, err := fmt.Sscanf(block, sampleHeader, &s.seed, &s.checksum); err != nil {
			return samples, err
		}
		_, s.trace, _ = strings.Cut(block+"\n", "\n")
		samples = append(samples, s)
	}
	return samples, nil
}
