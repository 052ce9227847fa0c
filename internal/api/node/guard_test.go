package node

import (
	"crypto/tls"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"testing"

	"github.com/stowage/stowage/internal/base/access"
	"github.com/stowage/stowage/internal/testkit/testpki"
)

// watched serves a handler, with TLS if ca is not nil, and notes whether any request carried a credential.
func watched(t *testing.T, ca *testpki.Authority, handler http.Handler) (address string, gotToken *atomic.Bool) {
	gotToken = new(atomic.Bool)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			gotToken.Store(true)
		}
		handler.ServeHTTP(w, r)
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	t.Cleanup(server.Close)
	if ca == nil {
		server.Start()
		return server.URL, gotToken
	}
	certificate, err := tls.LoadX509KeyPair(ca.Issue("other"))
	if err != nil {
		t.Fatal(err)
	}
	server.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}}
	server.StartTLS()
	return server.URL, gotToken
}

func TestTheTokenGoesOnlyToAPeerThatHasIt(t *testing.T) {
	authority := testpki.NewAuthority(t)
	cert, key := authority.Issue("server")
	token := tokenFile(t, testToken)
	files := access.Files{CA: authority.File, AdminToken: token}
	for scheme, ca := range map[string]*testpki.Authority{"http": nil, "https": authority} {
		options := ListenOptions{Address: "127.0.0.1:0", TokenFile: token}
		if ca != nil {
			options.CertFile, options.KeyFile = cert, key
		}
		genuine, err := url.Parse(serve(t, options))
		if err != nil {
			t.Fatal(err)
		}
		relay := httputil.NewSingleHostReverseProxy(genuine)
		if relay.Transport, err = (access.Files{CA: authority.File}).Admin(""); err != nil {
			t.Fatal(err)
		}
		reader, err := followToken(tokenFile(t, "read-"+testToken))
		if err != nil {
			t.Fatal(err)
		}
		for name, handler := range map[string]http.Handler{
			"any web server":                  http.NotFoundHandler(),
			"a relay to a real API":           relay,
			"a holder of the read-only token": guard{readToken: reader}.wrap(http.NotFoundHandler()),
		} {
			address, gotToken := watched(t, ca, handler)
			if _, err := client(t, address, files).Status(t.Context()); codeOf(err) != unproved || gotToken.Load() {
				t.Errorf("%s, over %s: got the token: %t; the client says: %v", name, scheme, gotToken.Load(), err)
			}
		}
	}
}

func TestTrustAdminWaivesTheProofOnlyForNamedAndCertifiedPeers(t *testing.T) {
	ca := testpki.NewAuthority(t)
	named, namedGot := watched(t, nil, http.NotFoundHandler())
	certified, certifiedGot := watched(t, ca, http.NotFoundHandler())
	advertised, advertisedGot := watched(t, nil, http.NotFoundHandler())
	transport, err := access.Files{CA: ca.File, AdminToken: tokenFile(t, testToken), TrustAdmin: true}.Admin(named)
	if err != nil {
		t.Fatal(err)
	}
	for address, want := range map[string]int{named: 404, certified: 404, advertised: unproved} {
		c, err := NewClient(address, transport)
		if err == nil {
			_, err = c.Status(t.Context())
		}
		if codeOf(err) != want {
			t.Errorf("%s: got %v; want %d", address, err, want)
		}
	}
	if !namedGot.Load() || !certifiedGot.Load() || advertisedGot.Load() {
		t.Errorf("got the token: named %t, certified %t, advertised %t",
			namedGot.Load(), certifiedGot.Load(), advertisedGot.Load())
	}
}

func TestTheReadOnlyTokenChangesNothingAndCopiesNoStore(t *testing.T) {
	admin, reader := tokenFile(t, testToken), tokenFile(t, "read-"+testToken)
	address := serve(t, ListenOptions{Address: "127.0.0.1:0", TokenFile: admin, ReadTokenFile: reader})
	for token, want := range map[string]int{admin: 200, reader: 403} {
		c := client(t, address, access.Files{AdminToken: token})
		var marked bool
		if err := c.Get(t.Context(), "/reader", &marked); err != nil || marked != (token == reader) {
			t.Errorf("a read: marked as a reader's: %t, %v", marked, err)
		}
		for call, err := range map[string]error{
			"a change":         c.Do(t.Context(), http.MethodPost, "/double", 1, nil),
			"a store":          c.Get(t.Context(), StoreRoute+"?name=x", nil),
			"a store, escaped": c.Get(t.Context(), "/v1/%73tore", nil),
		} {
			if codeOf(err) != want {
				t.Errorf("%s: got %v; want %d", call, err, want)
			}
		}
	}
}
