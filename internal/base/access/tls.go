package access

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"

	"github.com/stowage/stowage/internal/base/document"
)

// mesosCiphers adds to the sound ciphers the only two that Go has in common with a Mesos whose
// LIBPROCESS_SSL_CIPHERS is unset. They lack forward secrecy, and are offered last.
func mesosCiphers() []uint16 {
	var ids []uint16
	for _, suite := range tls.CipherSuites() {
		ids = append(ids, suite.ID)
	}
	return append(ids, tls.TLS_RSA_WITH_AES_128_CBC_SHA, tls.TLS_RSA_WITH_AES_256_CBC_SHA)
}

// clientTLS takes nil for Go's own choice of ciphers.
func (f Files) clientTLS(ciphers []uint16) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12, CipherSuites: ciphers}
	if f.CA != "" {
		var err error
		if config.RootCAs, err = ReadAuthorities(f.CA); err != nil {
			return nil, err
		}
	}
	if f.Cert == "" {
		if f.Key != "" {
			return nil, errors.New("--key-file needs --cert-file")
		}
		return config, nil
	}
	certificate, err := ReadCertificate(f.Cert, f.Key)
	if err != nil {
		return nil, err
	}
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return certificate(), nil }
	return config, nil
}

// ReadAuthorities reads a PEM file of CA certificates.
func ReadAuthorities(path string) (*x509.CertPool, error) {
	text, err := readText(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the CA certificates: %w", err)
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM([]byte(text)) {
		return nil, fmt.Errorf("%s holds no certificate in PEM form", path)
	}
	return pool, nil
}

// ReadCertificate follows a certificate and its key through renewals. Without keyFile, certFile holds both.
func ReadCertificate(certFile, keyFile string) (func() *tls.Certificate, error) {
	keyFile = cmp.Or(keyFile, certFile)
	return Refreshed(func() (*tls.Certificate, error) {
		chain, err := readText(certFile)
		if err != nil {
			return nil, fmt.Errorf("cannot read the certificate: %w", err)
		}
		key, err := readText(keyFile)
		if err != nil {
			return nil, fmt.Errorf("cannot read the certificate's key: %w", err)
		}
		pair, err := tls.X509KeyPair([]byte(chain), []byte(key))
		if err != nil {
			return nil, fmt.Errorf("the certificate %s and the key %s: %w", certFile, keyFile, err)
		}
		return &pair, nil
	})
}

func readText(path string) (string, error) {
	data, err := document.ReadFile(path)
	if err != nil {
		return "", err
	}
	text, err := document.Text(path, data)
	if place, ok := errors.AsType[*document.Error](err); ok {
		// The cause quotes a byte, which here belongs to a secret.
		return "", fmt.Errorf("%s: the file is not text", place.Place())
	}
	return text, err
}
