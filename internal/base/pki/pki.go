// Package pki issues the certificates of Stowage's own APIs, and says whose a certificate is.
package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"
)

const (
	// DefaultLifetime is that of every certificate but the authority's.
	DefaultLifetime = 365 * 24 * time.Hour
	// RenewalPeriod is how long before its end a certificate is due for renewal.
	RenewalPeriod = 30 * 24 * time.Hour

	authorityLifetime = 20 * DefaultLifetime
	// clockSkew lets a host whose clock is behind accept a new certificate.
	clockSkew = 24 * time.Hour
)

// Role is kept in a certificate's subject, as its organizational unit.
type Role string

const (
	// Host administers its own host, and only reads elsewhere.
	Host Role = "stowage-host"
	// Administrator may do anything. So may a certificate without a role, as an operator's own authority issues them.
	Administrator Role = "stowage-administrator"
)

// Identity is whom a certificate stands for.
type Identity struct {
	Role Role
	Name string
}

// IdentityOf does not verify the certificate.
func IdentityOf(certificate *x509.Certificate) Identity {
	identity := Identity{Role: Administrator, Name: certificate.Subject.CommonName}
	if slices.Contains(certificate.Subject.OrganizationalUnit, string(Host)) {
		identity.Role = Host
	}
	return identity
}

// Due reports whether a certificate that ends at that time should be renewed now.
func Due(expires time.Time) bool { return time.Until(expires) < RenewalPeriod }

// Pair is a certificate with its key.
type Pair struct {
	Certificate *x509.Certificate
	Key         crypto.Signer
}

// ParsePair reads a certificate and the key that belongs to it. The two texts may be the same.
func ParsePair(certificatePEM, keyPEM []byte) (Pair, error) {
	pair, err := tls.X509KeyPair(certificatePEM, keyPEM)
	if err != nil {
		return Pair{}, err
	}
	return Pair{Certificate: pair.Leaf, Key: pair.PrivateKey.(crypto.Signer)}, nil
}

// KeyPEM is the key in PKCS #8.
func (p Pair) KeyPEM() ([]byte, error) {
	der, err := x509.MarshalPKCS8PrivateKey(p.Key)
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), err
}

// Encode returns a certificate in PEM.
func Encode(certificate *x509.Certificate) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw})
}

// Parse reads the first certificate of a PEM text.
func Parse(text []byte) (*x509.Certificate, error) {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			return x509.ParseCertificate(block.Bytes)
		}
	}
	return nil, errors.New("there is no certificate in PEM form")
}

// Authority signs the certificates of one cluster.
type Authority struct{ Pair }

func NewAuthority() (Authority, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return Authority{}, err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "Stowage cluster " + rand.Text()[:8]},
		NotBefore: time.Now().Add(-clockSkew), NotAfter: time.Now().Add(authorityLifetime),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}
	certificate, err := create(template, template, key.Public(), key)
	return Authority{Pair{certificate, key}}, err
}

// Issue makes a key and its certificate. That serves a client, and a server at any of the addresses.
func (a Authority) Issue(identity Identity, addresses []string, lifetime time.Duration) (Pair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return Pair{}, err
	}
	certificate, err := a.sign(identity, addresses, key.Public(), lifetime)
	return Pair{certificate, key}, err
}

// Renew signs one of the authority's own certificates again, for the same key. The old one may have expired.
func (a Authority) Renew(old *x509.Certificate, lifetime time.Duration) (*x509.Certificate, error) {
	if err := old.CheckSignatureFrom(a.Certificate); err != nil {
		return nil, fmt.Errorf("the certificate is not from this cluster's authority: %w", err)
	}
	return a.sign(IdentityOf(old), Addresses(old), old.PublicKey, lifetime)
}

// Addresses returns the names and IP addresses at which a certificate may serve.
func Addresses(certificate *x509.Certificate) []string {
	addresses := slices.Clone(certificate.DNSNames)
	for _, ip := range certificate.IPAddresses {
		addresses = append(addresses, ip.String())
	}
	return addresses
}

func (a Authority) sign(
	identity Identity, addresses []string, key crypto.PublicKey, lifetime time.Duration,
) (*x509.Certificate, error) {
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: identity.Name, OrganizationalUnit: []string{string(identity.Role)}},
		NotBefore: time.Now().Add(-clockSkew), NotAfter: time.Now().Add(lifetime),
		BasicConstraintsValid: true, KeyUsage: x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	if template.NotAfter.After(a.Certificate.NotAfter) {
		template.NotAfter = a.Certificate.NotAfter
	}
	if len(addresses) > 0 {
		template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
	}
	for _, address := range slices.Compact(slices.Sorted(slices.Values(addresses))) {
		if ip := net.ParseIP(address); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, address)
		}
	}
	return create(template, a.Certificate, key, a.Key)
}

func create(template, parent *x509.Certificate, key crypto.PublicKey, signer crypto.Signer) (*x509.Certificate, error) {
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key, signer)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}
