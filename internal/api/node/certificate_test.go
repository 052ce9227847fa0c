package node

import (
	"crypto/x509"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stowage/stowage/internal/base/access"
	"github.com/stowage/stowage/internal/base/pki"
	"github.com/stowage/stowage/internal/testkit/testenv"
)

// member is an API of a cluster, and a client of the others.
type member struct {
	ListenOptions
	pair pki.Pair
}

func newAuthority(t *testing.T) pki.Authority {
	authority, err := pki.NewAuthority()
	testenv.Must(t, err)
	return authority
}

func newMember(t *testing.T, authority pki.Authority, role pki.Role, name string) member {
	pair, err := authority.Issue(pki.Identity{Role: role, Name: name}, []string{"127.0.0.1"}, time.Hour)
	testenv.Must(t, err)
	key, err := pair.KeyPEM()
	testenv.Must(t, err)
	write := func(text []byte) string { return tokenFile(t, string(text)) }
	return member{ListenOptions{
		Address: "127.0.0.1:0", CertFile: write(pki.Encode(pair.Certificate)), KeyFile: write(key),
		ClientCAFile: write(pki.Encode(authority.Certificate)),
	}, pair}
}

func (m member) clientOf(t *testing.T, address string) *Client {
	transport, err := m.PeerTransport()
	testenv.Must(t, err)
	c, err := NewClient(address, transport)
	testenv.Must(t, err)
	return c
}

func TestAHostsCertificateAdministersOnlyThatHost(t *testing.T) {
	authority := newAuthority(t)
	one, two := newMember(t, authority, pki.Host, "one"), newMember(t, authority, pki.Host, "two")
	admin := newMember(t, authority, pki.Administrator, "admin")
	// A host may have any name, the scheduler's too.
	scheduler, namesake := newMember(t, authority, pki.Administrator, "s"), newMember(t, authority, pki.Host, "s")
	atOne, atScheduler := serve(t, one.ListenOptions), serve(t, scheduler.ListenOptions)
	for name, test := range map[string]struct {
		client *Client
		want   int
	}{
		"the host itself":          {one.clientOf(t, atOne), 200},
		"an administrator":         {admin.clientOf(t, atOne), 200},
		"the scheduler":            {scheduler.clientOf(t, atOne), 200},
		"another host":             {two.clientOf(t, atOne), 403},
		"a host, at the scheduler": {namesake.clientOf(t, atScheduler), 403},
	} {
		var marked bool
		if err := test.client.Get(t.Context(), "/reader", &marked); err != nil || marked != (test.want == 403) {
			t.Errorf("%s reads: marked as a reader: %t, %v", name, marked, err)
		}
		for call, err := range map[string]error{
			"a change": test.client.Do(t.Context(), http.MethodPost, "/double", 1, nil),
			"a store":  test.client.Get(t.Context(), StoreRoute, nil),
		} {
			if codeOf(err) != test.want {
				t.Errorf("%s, %s: got %v; want %d", name, call, err, test.want)
			}
		}
	}
	stranger := newMember(t, newAuthority(t), pki.Administrator, "admin")
	if _, err := stranger.clientOf(t, atOne).Status(t.Context()); err == nil {
		t.Error("a host of another cluster was trusted")
	}
	stranger.ClientCAFile = one.ClientCAFile
	if _, err := stranger.clientOf(t, atOne).Status(t.Context()); err == nil {
		t.Error("an administrator of another cluster was admitted")
	}
}

func TestAHostReachesThePeerRoutesUnderItsOwnName(t *testing.T) {
	authority := newAuthority(t)
	address := serve(t, newMember(t, authority, pki.Host, "one").ListenOptions)
	two := newMember(t, authority, pki.Host, "two")
	var caller string
	if err := two.clientOf(t, address).Do(t.Context(), http.MethodPost, PeerRoutes+"who", 1, &caller); caller != "two" {
		t.Errorf("the caller is %q: %v", caller, err)
	}
	transport, err := two.PeerTransport()
	testenv.Must(t, err)
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, address+PeerRoutes+"who", nil)
	testenv.Must(t, err)
	request.Header.Set(hostHeader, "three")
	response, err := transport.RoundTrip(request)
	testenv.Must(t, err)
	defer response.Body.Close()
	if body, _ := io.ReadAll(response.Body); string(body) != "\"two\"\n" {
		t.Errorf("with another name in its header, the caller is %s", body)
	}
	for _, route := range []string{PeerRoutes + "../../double", PeerRoutes + "..%2f..%2fdouble", "/v1/x/..%2fpeer%2fwho"} {
		if err := two.clientOf(t, address).Do(t.Context(), http.MethodPost, route, 1, nil); codeOf(err) != 403 {
			t.Errorf("%s: %v", route, err)
		}
	}
}

func TestOnlyATrueRenewalReplacesTheCertificate(t *testing.T) {
	authority := newAuthority(t)
	one := newMember(t, authority, pki.Host, "one")
	one.Socket = filepath.Join(t.TempDir(), "admin.sock")
	address := serve(t, one.ListenOptions)
	admin := newMember(t, authority, pki.Administrator, "admin").clientOf(t, address)
	renew := func(lifetime time.Duration) *x509.Certificate {
		renewed, err := authority.Renew(one.pair.Certificate, lifetime)
		testenv.Must(t, err)
		return renewed
	}
	for name, certificate := range map[string]*x509.Certificate{
		"another key":    newMember(t, authority, pki.Host, "one").pair.Certificate,
		"an expired one": renew(-time.Hour),
	} {
		if err := admin.Renew(t.Context(), certificate); codeOf(err) != 409 {
			t.Errorf("%s: %v", name, err)
		}
	}
	renewed := renew(pki.DefaultLifetime)
	if err := newMember(t, authority, pki.Host, "two").clientOf(t, address).Renew(t.Context(), renewed); codeOf(err) != 403 {
		t.Errorf("from another host: %v", err)
	}
	if text, _ := os.ReadFile(one.CertFile); string(text) != string(pki.Encode(one.pair.Certificate))+"\n" {
		t.Error("a refused renewal changed the file")
	}
	testenv.Must(t, admin.Renew(t.Context(), renewed))
	local := client(t, "unix://"+one.Socket, access.Files{})
	testenv.Eventually(t, "the new certificate to be in force", func() bool {
		shown, err := local.Certificate(t.Context())
		return err == nil && shown.Expires.Equal(renewed.NotAfter)
	})
}
