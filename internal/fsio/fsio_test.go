package fsio

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/evloop/evloop/internal/testos"
)

var errTooLarge = errors.New("too large")

func readWhole(t *testing.T, name string, limit int) ([]byte, error) {
	data, rest, err := ReadFile(t.Context(), name, Limit{limit, errTooLarge})
	if rest != nil {
		return rest.Finish(t.Context())
	}
	return data, err
}

func TestReadFileStopsExactlyAtItsLimit(t *testing.T) {
	name := filepath.Join(t.TempDir(), "f")
	if err := os.WriteFile(name, []byte("12345"), 0o600); err != nil {
		t.Fatal(err)
	}
	if data, err := readWhole(t, name, 5); string(data) != "12345" {
		t.Errorf("at the limit: %q, %v", data, err)
	}
	names := []string{name}
	if testos.Unix {
		names = append(names, "/dev/zero")
	}
	for _, name := range names {
		if _, err := readWhole(t, name, 4); !errors.Is(err, errTooLarge) {
			t.Errorf("%s above the limit: %v", name, err)
		}
	}
}
