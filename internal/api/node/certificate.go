package node

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"slices"
	"time"

	"github.com/stowage/stowage/internal/base/durable"
	"github.com/stowage/stowage/internal/base/pki"
)

// CertificateRoute answers GET with the API's own Certificate, and takes a PUT of its renewal.
// An API without TLS answers 404.
const CertificateRoute = "/v1/certificate"

// Certificate is a server's certificate, without its key. A PUT needs only PEM.
type Certificate struct {
	PEM     string    `json:"pem"`
	Expires time.Time `json:"expires,omitzero"`
}

func (c *Client) Certificate(ctx context.Context) (Certificate, error) {
	return get[Certificate](ctx, c, CertificateRoute)
}

// Renew has the API serve with a new certificate for the key that it has, within seconds.
func (c *Client) Renew(ctx context.Context, renewed *x509.Certificate) error {
	return c.Do(ctx, http.MethodPut, CertificateRoute, Certificate{PEM: string(pki.Encode(renewed))}, nil)
}

// ownCertificate is what an API serves with.
type ownCertificate struct {
	current func() *tls.Certificate
	// file is empty if the certificate cannot be replaced alone, because its key is in the same file.
	file string
	// authorities are those of clients, or nil.
	authorities *x509.CertPool
}

func (o *ownCertificate) routes(next http.Handler) http.Handler {
	show, renew := Answer(o.show), Command(o.renew)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case o != nil && r.URL.Path == CertificateRoute && isRead(r):
			show(w, r)
		case o != nil && r.URL.Path == CertificateRoute && r.Method == http.MethodPut:
			renew(w, r)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

func describe(certificate *x509.Certificate) Certificate {
	return Certificate{PEM: string(pki.Encode(certificate)), Expires: certificate.NotAfter}
}

func (o *ownCertificate) show(*http.Request) (Certificate, error) {
	return describe(o.current().Leaf), nil
}

// renew takes only a certificate that can stand in for the present one, so that a mistake cannot lock callers out.
func (o *ownCertificate) renew(_ context.Context, request Certificate) (Certificate, error) {
	renewed, err := pki.Parse([]byte(request.PEM))
	if err != nil {
		return Certificate{}, Refusal(http.StatusBadRequest, "%w", err)
	}
	old := o.current().Leaf
	if o.file == "" || o.authorities == nil {
		return Certificate{}, Refusal(http.StatusConflict, "this certificate was set up by hand: replace its file")
	}
	if !bytes.Equal(renewed.RawSubjectPublicKeyInfo, old.RawSubjectPublicKeyInfo) ||
		pki.IdentityOf(renewed) != pki.IdentityOf(old) || !slices.Equal(pki.Addresses(renewed), pki.Addresses(old)) {
		return Certificate{}, Refusal(http.StatusConflict, "a renewal must keep the key, the subject and the addresses")
	}
	if _, err := renewed.Verify(x509.VerifyOptions{Roots: o.authorities}); err != nil {
		return Certificate{}, Refusal(http.StatusConflict, "the new certificate is not valid here: %w", err)
	}
	return describe(renewed), durable.WriteFile(o.file, pki.Encode(renewed), 0o644)
}
