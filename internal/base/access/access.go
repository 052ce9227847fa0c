// Package access makes HTTP transports that carry TLS settings and credentials.
// Every secret comes from a file, which is read again from time to time so that it can be rotated.
package access

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

// Files names the files with which a client proves who it is. The zero value is a client without any.
type Files struct {
	// CA, Cert and Key apply to Mesos, and to Stowage's own APIs unless those have files of their own.
	CA, Cert, Key                string
	AdminCA, AdminCert, AdminKey string
	// Credential, or else Token, is sent to Mesos and nowhere else.
	Credential, Token string
	// AdminToken is sent to Stowage's own APIs and nowhere else.
	AdminToken string
	// TrustAdmin waives the proof for the address that the user named, and for peers that CA vouches for.
	TrustAdmin bool
}

// BindMesos adds the flags for reaching a master or an agent.
func (f *Files) BindMesos(cmd *cobra.Command) {
	Bind(cmd, &f.CA, "ca-file", "PEM `file` of the authorities to trust, in place of the system's")
	Bind(cmd, &f.Cert, "cert-file", "PEM `file` with this client's certificate")
	Bind(cmd, &f.Key, "key-file", "PEM `file` with that certificate's key")
	Bind(cmd, &f.Credential, "credential-file", "`file` with a Mesos principal and its secret")
	Bind(cmd, &f.Token, "token-file", "`file` with a bearer token for Mesos")
}

// BindAdmin adds the flags for reaching Stowage's own APIs over TCP.
func (f *Files) BindAdmin(cmd *cobra.Command) {
	Bind(cmd, &f.AdminCA, "admin-ca-file", "PEM `file` that replaces --ca-file for Stowage's own APIs")
	Bind(cmd, &f.AdminCert, "admin-cert-file", "PEM `file` that replaces --cert-file for Stowage's own APIs")
	Bind(cmd, &f.AdminKey, "admin-key-file", "PEM `file` with that certificate's key")
	Bind(cmd, &f.AdminToken, "admin-token-file", "`file` with the token of Stowage's own APIs")
	cmd.Flags().BoolVar(&f.TrustAdmin, "trust-admin", false,
		"send that token without asking for a proof, to --admin and to every peer that --ca-file vouches for")
}

// Variable is the environment variable that stands in for a flag.
func Variable(flag string) string {
	return "STOWAGE_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// Bind adds a flag whose default comes from its Variable.
func Bind(cmd *cobra.Command, value *string, name, usage string) {
	variable := Variable(name)
	cmd.Flags().StringVar(value, name, os.Getenv(variable), fmt.Sprintf("%s (or %s)", usage, variable))
}

// Mesos returns a transport for masters and agents. It adds its credentials to
// every request, so they survive a redirect to the leading master.
func (f Files) Mesos() (http.RoundTripper, error) {
	switch {
	case f.Credential != "" && f.Token != "":
		return nil, errors.New("give --credential-file or --token-file, not both")
	case f.Credential != "":
		return f.authorized(func() (string, error) { return basicHeader(f.Credential) })
	case f.Token != "":
		return f.authorized(func() (string, error) { return bearerHeader(f.Token) })
	}
	return f.anonymous(toMesos)
}

// Containers returns a transport for an agent whose --jwt_secret_key is keyFile.
// Its token gives power over the standalone containers whose IDs start with prefix, and over nothing else.
func (f Files) Containers(keyFile, prefix string) (http.RoundTripper, error) {
	return f.authorized(func() (string, error) { return containerHeader(keyFile, prefix) })
}

// Principal is the name in the credential file, or "" without one.
// Mesos wants it repeated in a framework's info, its reservations and its volumes.
func (f Files) Principal() (string, error) {
	if f.Credential == "" {
		return "", nil
	}
	credential, err := readCredential(f.Credential)
	return credential.Principal, err
}

type peer int

const (
	toMesos peer = iota
	toAdmin
)

var dialer = &net.Dialer{Timeout: 10 * time.Second, KeepAlive: 15 * time.Second}

func (f Files) anonymous(to peer) (*http.Transport, error) {
	var ciphers []uint16
	if to == toMesos {
		ciphers = mesosCiphers()
	}
	config, err := f.clientTLS(ciphers)
	if err != nil {
		return nil, err
	}
	return &http.Transport{
		DialContext:         dialer.DialContext,
		TLSClientConfig:     config,
		TLSHandshakeTimeout: 30 * time.Second,
		DisableCompression:  true,
		MaxIdleConnsPerHost: 16,
		IdleConnTimeout:     90 * time.Second,
	}, nil
}

func (f Files) authorized(read func() (string, error)) (http.RoundTripper, error) {
	next, err := f.anonymous(toMesos)
	if err != nil {
		return nil, err
	}
	header, err := Refreshed(read)
	if err != nil {
		return nil, err
	}
	return &authorizer{next: next, header: header}, nil
}

type authorizer struct {
	next   http.RoundTripper
	header func() string
}

func (a *authorizer) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.Header.Set("Authorization", a.header())
	return a.next.RoundTrip(request)
}

// CloseIdleConnections lets an http.Client reach the transport underneath.
func (a *authorizer) CloseIdleConnections() { (&http.Client{Transport: a.next}).CloseIdleConnections() }

// IsLoopback reports whether a host, without its port, is this machine as only this machine can name it.
func IsLoopback(host string) bool {
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}
