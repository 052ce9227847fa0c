package node

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/base/access"
	"github.com/stowage/stowage/internal/testkit/testpki"
)

const testToken = "0123456789abcdef"

func tokenFile(t *testing.T, token string) string {
	path := filepath.Join(t.TempDir(), "token")
	if err := os.WriteFile(path, []byte(token+"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// serve runs a small API until the test ends, and returns its address.
func serve(t *testing.T, options ListenOptions) string {
	t.Helper()
	mux := http.NewServeMux()
	mux.HandleFunc(StatusRoute, func(w http.ResponseWriter, _ *http.Request) { WriteJSON(w, Status{AgentID: "agent"}) })
	mux.HandleFunc("/readyz", func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "a reason", http.StatusServiceUnavailable)
	})
	mux.HandleFunc(HealthRoute, func(w http.ResponseWriter, _ *http.Request) {
		// As the keeper's proxy does.
		w.Header().Set("Content-Length", "3")
		w.WriteHeader(http.StatusOK)
		_, _ = io.WriteString(w, "ok\n")
	})
	mux.HandleFunc(StoreRoute, func(w http.ResponseWriter, _ *http.Request) { WriteJSON(w, "records") })
	mux.HandleFunc("/reader", func(w http.ResponseWriter, r *http.Request) { WriteJSON(w, FromReader(r)) })
	mux.HandleFunc(PeerRoutes+"who", func(w http.ResponseWriter, r *http.Request) { WriteJSON(w, CallingHost(r)) })
	mux.HandleFunc("/panic", func(http.ResponseWriter, *http.Request) { panic("boom") })
	mux.HandleFunc("POST /double", func(w http.ResponseWriter, r *http.Request) {
		var n int
		if err := ReadJSON(r, &n); err != nil {
			WriteError(w, err)
			return
		}
		WriteJSON(w, 2*n)
	})
	l, err := Listen(options)
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(context.Background())
	served := make(chan error)
	go func() { served <- l.Serve(ctx, mux) }()
	t.Cleanup(func() {
		if stop(); <-served != nil {
			t.Error("Serve failed")
		}
	})
	return l.Address()
}

func client(t *testing.T, address string, files access.Files) *Client {
	t.Helper()
	transport, err := files.Admin("")
	if err != nil {
		t.Fatal(err)
	}
	c, err := NewClient(address, transport)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

// unproved stands for the status of a request that the client would not send.
const unproved = -2

func codeOf(err error) int {
	if refusal, ok := errors.AsType[*StatusError](err); ok {
		return refusal.Code
	}
	if errors.Is(err, access.ErrUnproved) {
		return unproved
	}
	if err != nil {
		return -1
	}
	return http.StatusOK
}

func TestCallsOverAUnixSocket(t *testing.T) {
	c := client(t,
		serve(t, ListenOptions{Address: "unix://" + filepath.Join(t.TempDir(), strings.Repeat("d", 120), "admin.sock")}),
		access.Files{})
	if status, err := c.Status(t.Context()); status.AgentID != "agent" || err != nil {
		t.Errorf("got %+v, %v", status, err)
	}
	var doubled int
	if err := c.Do(t.Context(), http.MethodPost, "/double", 21, &doubled); doubled != 42 || err != nil {
		t.Errorf("got %d, %v", doubled, err)
	}
	for want, err := range map[int]error{
		http.StatusBadRequest:          c.Do(t.Context(), http.MethodPost, "/double", "text", nil),
		http.StatusNotFound:            c.Get(t.Context(), "/absent", nil),
		http.StatusInternalServerError: c.Get(t.Context(), "/panic", nil),
	} {
		if codeOf(err) != want {
			t.Errorf("got %v; want status %d", err, want)
		}
	}
}

func TestWhoIsAdmittedOverTCP(t *testing.T) {
	ca, otherCA := testpki.NewAuthority(t), testpki.NewAuthority(t)
	serverCert, serverKey := ca.Issue("server")
	cert, key := ca.Issue("client")
	foreignCert, foreignKey := otherCA.Issue("client")
	token, wrong := tokenFile(t, testToken), tokenFile(t, testToken+"0")
	plain := serve(t, ListenOptions{Address: "127.0.0.1:0", TokenFile: token})
	mutual := serve(t,
		ListenOptions{Address: "127.0.0.1:0", CertFile: serverCert, KeyFile: serverKey, ClientCAFile: ca.File})
	either := serve(
		t,
		ListenOptions{
			Address:      "127.0.0.1:0",
			CertFile:     serverCert,
			KeyFile:      serverKey,
			ClientCAFile: ca.File,
			TokenFile:    token,
		},
	)
	for name, c := range map[string]struct {
		address string
		files   access.Files
		want    int
	}{
		"token":                     {plain, access.Files{AdminToken: token}, 200},
		"no token":                  {plain, access.Files{}, 401},
		"wrong token":               {plain, access.Files{AdminToken: wrong}, unproved},
		"certificate":               {mutual, access.Files{CA: ca.File, Cert: cert, Key: key}, 200},
		"no certificate":            {mutual, access.Files{CA: ca.File}, 401},
		"token where none is taken": {mutual, access.Files{CA: ca.File, AdminToken: token}, unproved},
		"certificate and token":     {mutual, access.Files{CA: ca.File, Cert: cert, Key: key, AdminToken: token}, 200},
		"foreign certificate":       {mutual, access.Files{CA: ca.File, Cert: foreignCert, Key: foreignKey}, -1},
		"untrusted server":          {mutual, access.Files{CA: otherCA.File, Cert: cert, Key: key}, -1},
		"token where either does":   {either, access.Files{CA: ca.File, AdminToken: token}, 200},
		"neither":                   {either, access.Files{CA: ca.File}, 401},
	} {
		if _, err := client(t, c.address, c.files).Status(t.Context()); codeOf(err) != c.want {
			t.Errorf("%s: got %v; want %d", name, err, c.want)
		}
	}
}

func send(t *testing.T, url string, headers ...string) (int, string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	if err != nil {
		t.Fatal(err)
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		t.Errorf("%s: the answer is not whole: %v", url, err)
	}
	return response.StatusCode, string(body)
}

func TestWebPagesAreRefusedEvenWithCredentials(t *testing.T) {
	address := serve(t, ListenOptions{Address: "127.0.0.1:0", TokenFile: tokenFile(t, testToken)})
	for header, want := range map[[2]string]int{
		{"Origin", "null"}: 403, {"Sec-Fetch-Site", "cross-site"}: 403, {"Sec-Fetch-Site", "same-origin"}: 403,
		{"Content-Type", "Text/Plain; charset=utf-8"}: 403, {"Sec-Fetch-Site", "none"}: 200, {"Content-Type", jsonType}: 200,
	} {
		if code, _ := send(t, address+StatusRoute, "Authorization", "Bearer "+testToken, header[0],
			header[1]); code != want {
			t.Errorf("%v: got %d; want %d", header, code, want)
		}
	}
}

func TestStrangersSeeOnlyTheCodeOfAHealthCheck(t *testing.T) {
	address := serve(t, ListenOptions{Address: "127.0.0.1:0", TokenFile: tokenFile(t, testToken)})
	if code, body := send(t, address+HealthRoute); code != 200 || body != "" {
		t.Errorf("a stranger got %d %q", code, body)
	}
	if code, body := send(t, address+"/readyz"); code != 503 || body != "" {
		t.Errorf("a stranger got %d %q", code, body)
	}
	if code, body := send(t, address+"/readyz", "Authorization", "Bearer "+testToken); code != 503 || body != "a reason\n" {
		t.Errorf("the operator got %d %q", code, body)
	}
}

func TestUnsafeOptionsAreRefused(t *testing.T) {
	token := tokenFile(t, testToken)
	for _, c := range []struct {
		options ListenOptions
		want    string
	}{
		{ListenOptions{Address: "127.0.0.1:0"}, "would let anyone in"},
		{ListenOptions{Address: ":0", TokenFile: token}, "needs TLS"},
		{ListenOptions{Address: "0.0.0.0:0", TokenFile: token}, "needs TLS"},
		{ListenOptions{Address: "node.invalid:0", TokenFile: token}, "needs TLS"},
		{ListenOptions{Address: "127.0.0.1:0", ClientCAFile: token}, "need --listen-cert-file"},
		{ListenOptions{Address: "127.0.0.1:0", TokenFile: tokenFile(t, "short")}, "shorter than 16"},
		{ListenOptions{Address: "127.0.0.1:0", TokenFile: token, ReadTokenFile: token}, "holds the admin token"},
		{ListenOptions{Address: "5055"}, "write unix://PATH or HOST:PORT"},
		{ListenOptions{Address: "unix:///s", TokenFile: token}, "guarded by its file mode"},
		{ListenOptions{Address: "unix:///s", Advertise: "node:5055"}, "--advertise"},
		{ListenOptions{Address: "unix:///s", Advertise: "https://user:secret@node"}, "must not hold credentials"},
	} {
		if err := c.options.Check(); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v; want %q", c.options, err, c.want)
		}
	}
}
