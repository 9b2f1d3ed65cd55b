package evloop

import (
	"bytes"
	"log/slog"
	"math/big"
	"strings"
	"testing"
)

func addNumbers(f *testing.F) {
	for _, seed := range []string{"", "0", "2", "3", " 8\r\n", "+7", "-1", "0x10", "1_0", "4 4", "1024", "1025", "4294967299", "99999999999999999999"} {
		f.Add(seed)
	}
}

func FuzzPoolSizeIsTheNumberGivenOrComesWithAWarning(f *testing.F) {
	addNumbers(f)
	f.Add("99999999999999999999x")
	f.Fuzz(func(t *testing.T, text string) {
		text = strings.ReplaceAll(text, "\x00", "") // no variable can hold one
		t.Setenv(poolSizeEnv, text)
		text = strings.TrimSpace(text)
		want, warns := defaultPoolSize, text != ""
		if n, ok := new(big.Int).SetString(text, 10); ok && n.Cmp(big.NewInt(maxPoolSize)) > 0 {
			want, warns = maxPoolSize, false
		} else if ok && n.Sign() > 0 {
			want, warns = int(n.Int64()), false
		}
		var log bytes.Buffer
		got := min(poolSizeFromEnv(slog.New(slog.NewTextHandler(&log, nil))), maxPoolSize)
		if got != want || warns != (log.Len() > 0) {
			t.Errorf("%q gave %d and logged %q, want %d", text, got, &log, want)
		}
	})
}
