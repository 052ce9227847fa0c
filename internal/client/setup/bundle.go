package setup

import (
	"cmp"
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/stowage/stowage/internal/base/access"
	"github.com/stowage/stowage/internal/base/document"
	"github.com/stowage/stowage/internal/base/pki"
	"github.com/stowage/stowage/internal/client/cluster"
)

const bundleKind = "HostBundle"

// Bundle is all that one host needs to join. It has no credentials for Mesos' APIs, which would reach every host.
type Bundle struct {
	Kind   string `json:"kind"`
	Master string `json:"master"`
	Role   string `json:"role"`
	// Host is the agent's name, and Address is where others will call it.
	Host    string `json:"host"`
	Address string `json:"address"`
	// These are in PEM.
	Authority   string `json:"authority"`
	Certificate string `json:"certificate"`
	Key         string `json:"key"`
}

// Invitation says whom a bundle is for. With an Address, the master need not know the host yet.
type Invitation struct {
	Master, Host, Address string
	Lifetime              time.Duration
}

// NewBundle issues a certificate to a host.
func NewBundle(ctx context.Context, c *cluster.Cluster, authority pki.Authority, to Invitation) (Bundle, error) {
	b := Bundle{Kind: bundleKind, Role: c.Owner.Role, Host: to.Host, Address: to.Address}
	hosts, err := c.Hosts(ctx)
	if err != nil {
		return b, err
	}
	if b.Master, err = spellOut(to.Master); err != nil {
		return b, err
	}
	name := to.Host
	if to.Address == "" || slices.ContainsFunc(hosts, func(h *cluster.Host) bool { return h.Is(to.Host) }) {
		host, err := cluster.FindHost(hosts, to.Host)
		if err != nil {
			return b, fmt.Errorf("%w\nFor a host whose agent has not registered yet, give --address", err)
		}
		b.Host, b.Address, name = host.Name, cmp.Or(to.Address, host.IP()), host.Info.GetHostname()
	}
	if err := checkAddress(b.Address); err != nil {
		return b, err
	}
	pair, err := authority.Issue(pki.Identity{Role: pki.Host, Name: b.Host}, addressesOf(b.Address, name), to.Lifetime)
	if err != nil {
		return b, err
	}
	key, err := pair.KeyPEM()
	b.Authority, b.Certificate, b.Key =
		string(pki.Encode(authority.Certificate)), string(pki.Encode(pair.Certificate)), string(key)
	return b, err
}

// MasterOutOfReach reports whether the master's address is a loopback one, though the host is another machine.
func (b Bundle) MasterOutOfReach() bool {
	parts := strings.FieldsFunc(b.Master, func(c rune) bool { return strings.ContainsRune("/,:@", c) })
	return !access.IsLoopback(b.Address) && (slices.ContainsFunc(parts, access.IsLoopback) || strings.Contains(b.Master, "[::1]"))
}

func (b Bundle) Text() []byte {
	text, _ := json.MarshalIndent(b, "", "  ") // Strings always have a JSON form.
	return append(text, '\n')
}

// Save writes a file that only its owner can read. Without force, it replaces only an earlier bundle for the same host.
func (b Bundle) Save(path string, force bool) error {
	if exists(path) {
		if err := checkRegular(path); err != nil {
			return err
		}
		text, _ := document.ReadFile(path) // What cannot be read is no bundle.
		if old, err := ParseBundle(path, text); !force && (err != nil || old.Host != b.Host) {
			return fmt.Errorf("%s exists, and is no bundle for %s: name another file, or add --force", path, b.Host)
		}
	}
	return write(path, b.Text(), secret)
}

// checkRegular keeps a name such as /dev/stdout from being replaced by a file.
func checkRegular(path string) error {
	info, err := os.Lstat(path)
	if err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a plain file; -o - prints the bundle", path)
	}
	return err
}

// ParseBundle reads a bundle, and checks that its parts belong together. The name appears in messages.
func ParseBundle(name string, text []byte) (b Bundle, _ error) {
	doc, err := document.ParseOne(name, text)
	if place, ok := errors.AsType[*document.Error](err); ok {
		// The cause may quote the key.
		return b, fmt.Errorf("%s: this is not a whole bundle from stowage host add: copy it again", place.Place())
	}
	if err != nil {
		return b, err
	}
	if doc.Kind() != bundleKind {
		return b, fmt.Errorf("%s is not a bundle from stowage host add", name)
	}
	if err := doc.DecodeStrict(&b); err != nil {
		return b, err
	}
	if _, _, err := b.certificates(); err != nil {
		return b, fmt.Errorf("%s is damaged, so make another with stowage host add: %w", name, err)
	}
	return b, nil
}

func (b Bundle) certificates() (*x509.Certificate, pki.Pair, error) {
	authority, authorityErr := pki.Parse([]byte(b.Authority))
	pair, err := pki.ParsePair([]byte(b.Certificate), []byte(b.Key))
	if err := cmp.Or(authorityErr, err); err != nil {
		return nil, pair, err
	}
	if b.Master == "" || b.Role == "" {
		return nil, pair, errors.New("it lacks the master or the role")
	}
	if pki.IdentityOf(pair.Certificate) != (pki.Identity{Role: pki.Host, Name: b.Host}) {
		return nil, pair, fmt.Errorf("its certificate is not that of the host %q", b.Host)
	}
	return authority, pair, cmp.Or(pair.Certificate.CheckSignatureFrom(authority), pair.Certificate.VerifyHostname(b.Address))
}
