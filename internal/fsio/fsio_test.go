package fsio

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

var errTooLarge = errors.New("too large")

func TestReadFileStopsExactlyAtItsLimit(t *testing.T) {
	name := filepath.Join(t.TempDir(), "f")
	if err := os.WriteFile(name, []byte("12345"), 0o600); err != nil {
		t.Fatal(err)
	}
	if data, err := ReadFile(t.Context(), name, 5, errTooLarge); string(data) != "12345" {
		t.Errorf("at the limit: %q, %v", data, err)
	}
	for _, name := range []string{name, "/dev/zero"} {
		if _, err := ReadFile(t.Context(), name, 4, errTooLarge); !errors.Is(err, errTooLarge) {
			t.Errorf("%s above the limit: %v", name, err)
		}
	}
}
