package child

import (
	"math"
	"math/big"
	"testing"
)

func FuzzChannelDescriptorIsTheNumberGivenAndFitsTheKernel(f *testing.F) {
	for _, seed := range []string{"", "0", "2", "3", " 8\r\n", "+7", "-1", "0x10", "1_0", "4294967299", "99999999999999999999"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		n, valid := new(big.Int).SetString(text, 10)
		valid = valid && n.IsInt64() && n.Int64() > 2 && n.Int64() <= math.MaxInt32
		if fd, ok := parseChannelFD(text); ok != valid || ok && int64(fd) != n.Int64() {
			t.Errorf("%q gave %d, %v", text, fd, ok)
		}
	})
}
