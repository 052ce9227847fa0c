package cluster

import (
	"context"
	"crypto/tls"
	"net/http/httptrace"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/base/pki"
)

// certifiedStatus also returns whose certificate the API answered with. Without TLS, that has no role.
func certifiedStatus(ctx context.Context, client *node.Client) (_ node.Status, server pki.Identity, _ error) {
	status, err := client.Status(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GotConn: func(info httptrace.GotConnInfo) {
			if secure, ok := info.Conn.(*tls.Conn); ok {
				server = pki.IdentityOf(secure.ConnectionState().PeerCertificates[0])
			}
		},
	}))
	return status, server, err
}
