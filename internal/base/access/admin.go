package access

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"
)

const proofPatience = 30 * time.Second

// Admin returns a transport for the admin and scheduler APIs. Anyone can advertise an address for those,
// so it sends its token only over a connection whose peer has proved that it has the token already.
// named is the address that the user gave, if any.
func (f Files) Admin(named string) (http.RoundTripper, error) {
	if f.AdminCert == "" && f.AdminKey != "" {
		return nil, errors.New("--admin-key-file needs --admin-cert-file")
	}
	if f.CA = cmp.Or(f.AdminCA, f.CA); f.AdminCert != "" {
		f.Cert, f.Key = f.AdminCert, f.AdminKey
	}
	anonymous, err := f.anonymous(toAdmin)
	if err != nil {
		return nil, err
	}
	if f.AdminToken == "" {
		return anonymous, nil
	}
	token, err := FollowToken(func() (string, error) { return ReadToken(f.AdminToken) })
	if err != nil {
		return nil, err
	}
	if !strings.Contains(named, "://") {
		named = "http://" + named
	}
	return &adminTransport{files: f, named: strings.TrimSuffix(named, "/") + "/", token: token, plain: anonymous}, nil
}

type adminTransport struct {
	files Files
	named string
	token func() *Token
	// plain asks for no proof.
	plain *http.Transport

	mu sync.Mutex
	// proving has only connections whose peers have proved that they have provedToken.
	proving     *http.Transport
	provedToken *Token
}

func (a *adminTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	secure := request.URL.Scheme == "https"
	if !secure && !IsLoopback(request.URL.Hostname()) {
		if request.Body != nil {
			_ = request.Body.Close()
		}
		return nil, fmt.Errorf("the admin token is not sent to %s without TLS: use an https address", request.URL.Host)
	}
	token := a.token()
	bearing := request.Clone(request.Context())
	bearing.Header.Set("Authorization", "Bearer "+token.text)
	if a.files.TrustAdmin && (secure && a.files.CA != "" || strings.HasPrefix(request.URL.String(), a.named)) {
		return a.plain.RoundTrip(bearing)
	}
	response, err := a.provingFor(token).RoundTrip(bearing)
	if errors.Is(err, ErrUnproved) && secure && a.files.Cert != "" {
		return a.withCertificateAlone(request, err)
	}
	return response, err
}

// withCertificateAlone serves an API that admits by certificate. Showing one gives the peer nothing that it could use.
func (a *adminTransport) withCertificateAlone(request *http.Request, unproved error) (_ *http.Response, err error) {
	if request = request.Clone(request.Context()); request.GetBody != nil {
		if request.Body, err = request.GetBody(); err != nil {
			return nil, err
		}
	}
	response, err := a.plain.RoundTrip(request)
	if err == nil && response.StatusCode == http.StatusUnauthorized {
		_ = response.Body.Close()
		return nil, unproved
	}
	return response, err
}

// provingFor starts afresh for a new token, which the peers that knew the old one may not have.
func (a *adminTransport) provingFor(token *Token) *http.Transport {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.provedToken == token {
		return a.proving
	}
	if a.proving != nil {
		a.proving.CloseIdleConnections()
	}
	a.provedToken, a.proving = token, a.plain.Clone()
	a.proving.DialContext = token.provingDialer(dialer.DialContext)
	a.proving.DialTLSContext = token.provingDialer(
		(&tls.Dialer{NetDialer: dialer, Config: a.proving.TLSClientConfig}).DialContext)
	return a.proving
}

type dialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

func (t *Token) provingDialer(dial dialFunc) dialFunc {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, proofPatience)
		defer cancel()
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		if err := t.demandProof(ctx, conn, address); err != nil {
			_ = conn.Close()
			return nil, err
		}
		return conn, nil
	}
}

// CloseIdleConnections lets an http.Client reach the transports underneath.
func (a *adminTransport) CloseIdleConnections() {
	a.plain.CloseIdleConnections()
	a.provingFor(a.token()).CloseIdleConnections()
}
