package testcert_test

import (
	"crypto/x509"
	"testing"

	"github.com/evloop/evloop/internal/testcert"
)

func TestIdentityIsTrustedByItsOwnClientAlone(t *testing.T) {
	id, other := testcert.New("one"), testcert.New("other")
	leaf := id.Server().Certificates[0].Leaf
	for _, host := range []string{"localhost", "127.0.0.1", "::1"} {
		if _, err := leaf.Verify(x509.VerifyOptions{Roots: id.Client().RootCAs, DNSName: host}); err != nil {
			t.Errorf("%s: %v", host, err)
		}
	}
	if _, err := leaf.Verify(x509.VerifyOptions{Roots: other.Pool}); err == nil {
		t.Error("another identity trusts it")
	}
}
