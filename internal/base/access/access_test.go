package access

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stowage/stowage/internal/testkit/testpki"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/masterpb"
)

func file(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "secret")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// headerAtLeader is the Authorization header that arrives after a redirect.
func headerAtLeader(t *testing.T, makeTransport func() (http.RoundTripper, error)) string {
	t.Helper()
	headers := make(chan string, 1)
	leader := httptest.NewServer(
		http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { headers <- r.Header.Get("Authorization") }))
	defer leader.Close()
	follower := httptest.NewServer(http.RedirectHandler(leader.URL+"/api/v1", http.StatusTemporaryRedirect))
	defer follower.Close()
	transport, err := makeTransport()
	if err != nil {
		t.Fatal(err)
	}
	client, err := mesos.NewClient(follower.URL, transport)
	if err == nil {
		err = client.Call(t.Context(), &masterpb.Call{Type: masterpb.Call_GET_AGENTS.Enum()}, nil)
	}
	if err != nil {
		t.Fatal(err)
	}
	return <-headers
}

var credentialForms = []string{
	`{"principal": "ops", "secret": "hunter:2"}`,
	`{"principal":"ops", "secret":"hunter:2"}`,
	"ops hunter:2\n",
	"\ufeffops\thunter:2\r\n",
	`{"credentials": [{"principal": "ops", "secret": "hunter:2"}]}`,
	"principal: ops\nsecret: hunter:2\n",
}

func TestBasicCredentialsSurviveARedirect(t *testing.T) {
	for _, text := range credentialForms {
		files := Files{Credential: file(t, text)}
		if got := headerAtLeader(t, files.Mesos); got != "Basic b3BzOmh1bnRlcjoy" {
			t.Errorf("%q sends %q", text, got)
		}
		if principal, err := files.Principal(); principal != "ops" || err != nil {
			t.Errorf("%q names %q, %v", text, principal, err)
		}
	}
}

func TestEachSecretGoesToItsOwnSide(t *testing.T) {
	if got := headerAtLeader(t,
		Files{Token: file(t, "for-mesos\n"), AdminToken: file(t, "for-admin\r\n")}.Mesos); got != "Bearer for-mesos" {
		t.Errorf("Mesos gets %q", got)
	}
	if got := headerAtLeader(t, func() (http.RoundTripper, error) {
		return Files{Credential: file(t, "ops hunter2")}.Admin("")
	}); got != "" {
		t.Errorf("the admin API gets %q", got)
	}
}

func TestACredentialInAnUnknownFormIsRefused(t *testing.T) {
	for _, text := range []string{
		"principal=ops secret=hunter2", "principal=ops\nsecret=hunter2", "ops\nhunter2", `"ops" "hunter2"`, `["ops", "hunter2"]`,
		"ops, hunter2", "# hunter2", "ops =hunter2", "ops: hunter2", "ops hunter2\nother hunter2",
		`{"principal": "ops", "secret": "x", "hunter2": "base64"}`,
		`{"principal": "ops", "secret": "x", "credentials": [{"principal": "other", "secret": "hunter2"}]}`,
	} {
		if c, err := parseCredential("f", text); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q gives %+v, %v", text, c, err)
		}
	}
}

func TestOnlyMesosMayUseItsOldDefaultCiphers(t *testing.T) {
	ca := testpki.NewAuthority(t)
	certificate, err := tls.LoadX509KeyPair(ca.Issue("server"))
	if err != nil {
		t.Fatal(err)
	}
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.TLS = &tls.Config{
		Certificates: []tls.Certificate{certificate},
		MaxVersion:   tls.VersionTLS12,
		CipherSuites: []uint16{tls.TLS_RSA_WITH_AES_128_CBC_SHA},
	}
	server.StartTLS()
	defer server.Close()
	for to, want := range map[peer]bool{toMesos: true, toAdmin: false} {
		transport, err := Files{CA: ca.File}.anonymous(to)
		if err != nil {
			t.Fatal(err)
		}
		response, err := (&http.Client{Transport: transport}).Get(server.URL)
		if err == nil {
			_ = response.Body.Close()
		}
		if (err == nil) != want {
			t.Errorf("peer %d: %v", to, err)
		}
	}
}

func TestAdminTokenNeverCrossesANetworkInTheClear(t *testing.T) {
	transport, err := Files{AdminToken: file(t, "token")}.Admin("")
	if err != nil {
		t.Fatal(err)
	}
	neverDial := func(context.Context, string, string) (net.Conn, error) {
		t.Error("a connection was opened")
		return nil, errors.ErrUnsupported
	}
	admin := transport.(*adminTransport)
	admin.plain.DialContext, admin.provingFor(admin.token()).DialContext = neverDial, neverDial
	response, err := transport.RoundTrip(httptest.NewRequest(http.MethodGet, "http://node.invalid:5055/", nil))
	if err == nil {
		_ = response.Body.Close()
	}
	if err == nil || !strings.Contains(err.Error(), "without TLS") {
		t.Errorf("got %v", err)
	}
}

func TestContainerTokenIsSignedWithEveryByteOfTheKey(t *testing.T) {
	const key = "key\x00\xff\n"
	header := headerAtLeader(t, func() (http.RoundTripper, error) {
		return Files{}.Containers(file(t, key), "type-name--")
	})
	parts := strings.Split(strings.TrimPrefix(header, "Bearer "), ".")
	mac := hmac.New(sha256.New, []byte(key))
	mac.Write([]byte(parts[0] + "." + parts[1]))
	claims, _ := base64.RawURLEncoding.DecodeString(parts[1])
	if parts[2] != base64.RawURLEncoding.EncodeToString(mac.Sum(nil)) || string(claims) != `{"cid_prefix":"type-name--"}` {
		t.Errorf("the token %s has the claims %s", header, claims)
	}
}

func TestBadFilesAreNamedAndNeverQuoted(t *testing.T) {
	ca := testpki.NewAuthority(t)
	cert, _ := ca.Issue("one")
	_, otherKey := ca.Issue("other")
	for want, files := range map[string]Files{
		"this is not a credential":     {Credential: file(t, "hunter2")},
		"secret:1:32: this is not":     {Credential: file(t, `{"principal": "ops", "secret": hunter2"}`)},
		"lacks a principal or a":       {Credential: file(t, `{"secret": "hunter2"}`)},
		"holds 2 credentials":          {Credential: file(t, `{"credentials": [{"secret": "hunter2"}, {}]}`)},
		"principal with a colon":       {Credential: file(t, "a:b hunter2")},
		"one word of ASCII":            {Token: file(t, "Bearer hunter2")},
		"the file is not text":         {Token: file(t, "hunter2\xff")},
		"no such file":                 {Token: filepath.Join(t.TempDir(), "absent")},
		"not both":                     {Credential: "a", Token: "b"},
		"no certificate in PEM form":   {CA: file(t, "hunter2")},
		"--key-file needs --cert-file": {Key: otherKey},
		"does not match":               {Cert: cert, Key: otherKey},
	} {
		if _, err := files.Mesos(); err == nil || !strings.Contains(err.Error(), want) ||
			strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v; want %q", err, want)
		}
	}
}

func TestARotatedSecretIsPickedUpAndABrokenOneIsNot(t *testing.T) {
	path := file(t, "first")
	synctest.Test(t, func(t *testing.T) {
		token, err := Refreshed(func() (string, error) { return ReadToken(path) })
		if err != nil {
			t.Fatal(err)
		}
		for _, step := range [][2]string{{"", "first"}, {"second", "second"}} {
			if err := os.WriteFile(path, []byte(step[0]), 0o600); err != nil {
				t.Fatal(err)
			}
			if time.Sleep(refreshInterval); token() != step[1] {
				t.Errorf("after writing %q, the token is %q", step[0], token())
			}
		}
	})
}

func FuzzParseCredential(f *testing.F) {
	for _, text := range credentialForms {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if c, err := parseCredential("f", text); err == nil &&
			(c.Principal == "" || c.Secret == "" || strings.Contains(c.Principal, ":")) {
			t.Errorf("accepted %+v", c)
		}
	})
}
