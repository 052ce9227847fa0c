package node

import (
	"errors"
	"net/http"
	"path"
	"strings"

	"github.com/stowage/stowage/internal/base/access"
)

// PeerRoutes starts the routes that another host may call with any method. A certificate says only which host is
// calling, so each of them must demand a grant of its own.
const PeerRoutes = "/v1/peer/"

// hostHeader carries the verified name of a calling host through the keeper's proxy.
const hostHeader = "Stowage-Host"

// CallingHost is the name in the host's certificate with which a request came, or "" for any other caller.
func CallingHost(r *http.Request) string { return r.Header.Get(hostHeader) }

// isForPeers looks at both spellings of the path, since a router goes by the escaped one.
func isForPeers(r *http.Request) bool {
	return strings.HasPrefix(r.URL.EscapedPath(), PeerRoutes) && path.Clean(r.URL.Path) == r.URL.Path
}

// PeerTransport is for calls to other hosts. It presents this API's own certificate, and verifies theirs with the
// authorities of its clients.
func (o ListenOptions) PeerTransport() (http.RoundTripper, error) {
	if o.CertFile == "" || o.ClientCAFile == "" {
		return nil, errors.New("this host has no certificate for calls to other hosts: set it up with stowage join, " +
			"or give stowage serve --listen-cert-file and --listen-client-ca-file")
	}
	return access.Files{AdminCA: o.ClientCAFile, AdminCert: o.CertFile, AdminKey: o.KeyFile}.Admin("")
}
