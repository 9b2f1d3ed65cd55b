// Package testcert makes throwaway certificates for tests and examples.
package testcert

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"time"
)

// Identity is a self-signed certificate for localhost, 127.0.0.1 and ::1, which a
// server or a client can present.
type Identity struct {
	Certificate     tls.Certificate
	Pool            *x509.CertPool // trusts this certificate alone
	CertPEM, KeyPEM []byte
}

// New returns a fresh identity with the given common name. It panics on failure,
// for which no input is to blame.
func New(name string) *Identity {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: name},
		NotBefore:   time.Now().Add(-time.Hour),
		NotAfter:    time.Now().Add(24 * time.Hour),
		KeyUsage:    x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		DNSNames:    []string{"localhost"},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback},
		// LibreSSL trusts a self-signed certificate only as an authority.
		IsCA:                  true,
		BasicConstraintsValid: true,
	}
	der := must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
	id := &Identity{
		Pool:    x509.NewCertPool(),
		CertPEM: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}),
		KeyPEM:  pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))}),
	}
	id.Certificate = must(tls.X509KeyPair(id.CertPEM, id.KeyPEM))
	id.Pool.AddCert(id.Certificate.Leaf)
	return id
}

// Server returns a new configuration that presents the identity.
func (id *Identity) Server() *tls.Config {
	return &tls.Config{Certificates: []tls.Certificate{id.Certificate}}
}

// Client returns a new configuration that trusts the identity and nothing else.
func (id *Identity) Client() *tls.Config { return &tls.Config{RootCAs: id.Pool} }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
