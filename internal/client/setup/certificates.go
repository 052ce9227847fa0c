package setup

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/stowage/stowage/internal/base/pki"
)

// Authority reads the cluster's authority, which only the first host has.
func (r Root) Authority() (pki.Authority, error) {
	text, err := os.ReadFile(r.authorityFile())
	if errors.Is(err, fs.ErrNotExist) {
		return pki.Authority{}, fmt.Errorf("there is no %s: run this on the host where stowage init was run", r.authorityFile())
	}
	if err != nil {
		return pki.Authority{}, err
	}
	pair, err := pki.ParsePair(text, text)
	if err != nil {
		return pki.Authority{}, fmt.Errorf("%s is damaged, so put back a copy of it: %w", r.authorityFile(), err)
	}
	return pki.Authority{Pair: pair}, nil
}

// certificate returns the holder's certificate, or nil if it has none from the authority.
func (r Root) certificate(h holder, authority *x509.Certificate) *x509.Certificate {
	text, _ := os.ReadFile(r.certFile(h)) // Plan.add reports a file that cannot be read.
	if certificate, err := pki.Parse(text); err == nil && certificate.CheckSignatureFrom(authority) == nil {
		return certificate
	}
	return nil
}

// addCA comes before the certificates that it vouches for.
func (p *Plan) addCA(authority *x509.Certificate) {
	p.add(File{
		Path: p.request.Root.caFile(), Purpose: "the certificate of the cluster's authority",
		content: pki.Encode(authority), mode: public, readBy: []string{serveUnit, schedulerUnit},
	}, never)
}

// addPair gives the holder a certificate, unless it has one that is as good: for the same subject and addresses, and
// either lasting as long or, with untilDue, not yet due.
func (p *Plan) addPair(h holder, purpose string, authority *x509.Certificate, pair pki.Pair, untilDue bool) error {
	root := p.request.Root
	old := root.certificate(h, authority)
	if old != nil {
		key, _ := os.ReadFile(root.keyFile(h)) // As above.
		_, err := pki.ParsePair(pki.Encode(old), key)
		lasts := untilDue && !pki.Due(old.NotAfter) || !untilDue && !old.NotAfter.Before(pair.Certificate.NotAfter)
		if err == nil && lasts && bytes.Equal(old.RawSubject, pair.Certificate.RawSubject) &&
			slices.Equal(pki.Addresses(old), pki.Addresses(pair.Certificate)) {
			p.keep(root.certFile(h), purpose)
			p.keep(root.keyFile(h), "its key")
			return nil
		}
	}
	key, err := pair.KeyPEM()
	// The certificate is written first, since it is what shows a key to be from setup.
	ours := func([]byte) bool { return old != nil }
	p.add(File{Path: root.certFile(h), Purpose: purpose, content: pki.Encode(pair.Certificate), mode: public}, ours)
	p.add(File{Path: root.keyFile(h), Purpose: "its key", content: key, mode: secret}, ours)
	return err
}
