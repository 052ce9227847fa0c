// Package testpki makes throwaway certificates for tests.
package testpki

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// Authority is a CA whose certificate is in File.
type Authority struct {
	File string

	t           testing.TB
	certificate *x509.Certificate
	key         *rsa.PrivateKey
}

func NewAuthority(t testing.TB) *Authority {
	t.Helper()
	a := &Authority{t: t, certificate: template("Test CA " + rand.Text())}
	a.certificate.IsCA, a.certificate.BasicConstraintsValid, a.certificate.KeyUsage = true, true, x509.KeyUsageCertSign
	a.key = a.newKey()
	a.File = a.sign(a.certificate, a.key)
	return a
}

// Issue returns the files of a certificate that serves a loopback server and a client alike.
func (a *Authority) Issue(name string) (certFile, keyFile string) {
	a.t.Helper()
	certificate, key := template(name), a.newKey()
	certificate.KeyUsage = x509.KeyUsageDigitalSignature | x509.KeyUsageKeyEncipherment
	certificate.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}
	certificate.DNSNames, certificate.IPAddresses = []string{"localhost"}, []net.IP{net.IPv4(127, 0, 0, 1)}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	a.must(err)
	return a.sign(certificate, key), a.write("PRIVATE KEY", der)
}

func template(name string) *x509.Certificate {
	return &x509.Certificate{
		Subject:   pkix.Name{CommonName: name},
		NotBefore: time.Now().Add(-time.Hour),
		NotAfter:  time.Now().Add(24 * time.Hour),
	}
}

// newKey is RSA because the default ciphers of Mesos take nothing else.
func (a *Authority) newKey() *rsa.PrivateKey {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	a.must(err)
	return key
}

func (a *Authority) sign(certificate *x509.Certificate, key *rsa.PrivateKey) string {
	der, err := x509.CreateCertificate(rand.Reader, certificate, a.certificate, key.Public(), a.key)
	a.must(err)
	return a.write("CERTIFICATE", der)
}

func (a *Authority) write(blockType string, der []byte) string {
	path := filepath.Join(a.t.TempDir(), "file.pem")
	a.must(os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: blockType, Bytes: der}), 0o600))
	return path
}

func (a *Authority) must(err error) {
	a.t.Helper()
	if err != nil {
		a.t.Fatal(err)
	}
}
