package access

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/url"
)

// Web returns a transport for servers outside the cluster. It sends no credential of Mesos', and uses
// the proxy that HTTPS_PROXY, HTTP_PROXY and NO_PROXY choose.
func (f Files) Web() (http.RoundTripper, error) {
	transport, err := f.anonymous(toMesos)
	if err != nil {
		return nil, err
	}
	transport.Proxy = http.ProxyFromEnvironment
	return transport, nil
}

// DialMesos connects to the host of a URL, with TLS for https. It is for a caller that needs the connection itself.
func (f Files) DialMesos(ctx context.Context, to *url.URL) (net.Conn, error) {
	port := to.Port()
	if port == "" {
		port = to.Scheme
	}
	address := net.JoinHostPort(to.Hostname(), port)
	if to.Scheme != "https" {
		return dialer.DialContext(ctx, "tcp", address)
	}
	config, err := f.clientTLS(mesosCiphers())
	if err != nil {
		return nil, err
	}
	return (&tls.Dialer{NetDialer: dialer, Config: config}).DialContext(ctx, "tcp", address)
}

// Over returns a transport that adds the same credential as one from Mesos, and sends through next.
func Over(mesos, next http.RoundTripper) http.RoundTripper {
	if authorized, ok := mesos.(*authorizer); ok {
		return &authorizer{next: next, header: authorized.header}
	}
	return next
}
