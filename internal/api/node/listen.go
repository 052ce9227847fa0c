package node

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/base/access"
	"github.com/stowage/stowage/internal/base/errlist"
	"github.com/stowage/stowage/internal/base/unixsock"
)

const minTokenLength = 16

// ListenOptions say where an API is served, and who may call it.
type ListenOptions struct {
	// Address is unix://PATH or HOST:PORT.
	Address string
	// Socket is a path at which a TCP API is served too, so that its own user needs no certificate.
	Socket string
	// Advertise is the address that clients should use, if it is not Address.
	Advertise string
	// These files apply over TCP. A caller needs the token, or a certificate from the client CA.
	TokenFile, CertFile, KeyFile, ClientCAFile string
	// ReadTokenFile holds a second token, which changes nothing and reads no secret.
	ReadTokenFile string
}

// Bind adds the flags. The caller fills in Address if --listen leaves it empty; its help names that default.
func (o *ListenOptions) Bind(cmd *cobra.Command, defaultAddress string) {
	access.Bind(cmd, &o.Address, "listen", "`address` of the API: unix://PATH or HOST:PORT, by default "+defaultAddress)
	access.Bind(cmd, &o.Socket, "listen-socket", "`path` of a unix socket to serve on as well as on HOST:PORT")
	access.Bind(cmd, &o.Advertise, "advertise", "`URL` at which clients reach the API, if not that of --listen")
	access.Bind(cmd, &o.TokenFile, "listen-token-file", "`file` with the token that callers over TCP must send")
	access.Bind(cmd, &o.ReadTokenFile, "listen-read-token-file", "`file` with a second token, which can only read")
	access.Bind(cmd, &o.CertFile, "listen-cert-file", "PEM `file` with the API's certificate; turns TLS on")
	access.Bind(cmd, &o.KeyFile, "listen-key-file", "PEM `file` with that certificate's key")
	access.Bind(cmd, &o.ClientCAFile, "listen-client-ca-file",
		"PEM `file` of the authorities whose client certificates are admitted")
}

// Listener is an open API socket with its guard.
type Listener struct {
	socket  net.Listener
	address string
	guard   guard
	// local serves ListenOptions.Socket, or is nil.
	local *Listener
}

// Check reports what Listen would refuse in the options and their files, and opens no socket.
func (o ListenOptions) Check() error {
	_, _, err := o.load()
	return err
}

// Listen opens the socket. Over TCP it insists on a token or client certificates, and on TLS beyond loopback.
func Listen(o ListenOptions) (*Listener, error) {
	guard, config, err := o.load()
	if err != nil {
		return nil, err
	}
	l := &Listener{guard: guard}
	if path, ok := socketPath(o.Address); ok {
		err = l.listenUnix(path)
	} else {
		err = l.listenTCP(o.Address, config)
	}
	if err != nil {
		return nil, fmt.Errorf("--listen %s: %w", o.Address, err)
	}
	if _, onSocket := socketPath(o.Address); o.Socket != "" && !onSocket {
		l.local = &Listener{}
		l.local.guard.trusted, l.local.guard.own = true, guard.own
		if err := l.local.listenUnix(o.Socket); err != nil {
			return nil, errors.Join(fmt.Errorf("--listen-socket %s: %w", o.Socket, err), l.socket.Close())
		}
	}
	if o.Advertise != "" {
		l.address = o.Advertise
	}
	return l, nil
}

func (o ListenOptions) load() (guard, *tls.Config, error) {
	if _, isSocket := socketPath(o.Advertise); o.Advertise != "" && !isSocket {
		if err := checkURL(o.Advertise); err != nil {
			return guard{}, nil, fmt.Errorf("--advertise: %w", err)
		}
	}
	if _, ok := socketPath(o.Address); ok {
		if o.TokenFile+o.ReadTokenFile+o.CertFile+o.KeyFile+o.ClientCAFile != "" {
			return guard{}, nil, errors.New(
				"the --listen-*-file flags need --listen HOST:PORT: a unix socket is guarded by its file mode")
		}
		return guard{trusted: true}, nil, nil
	}
	if err := o.checkTCP(); err != nil {
		return guard{}, nil, err
	}
	own, config, tlsErr := o.serverTLS()
	token, tokenErr := followToken(o.TokenFile)
	readToken, err := followToken(o.ReadTokenFile)
	if err := errors.Join(tlsErr, tokenErr, err); err != nil {
		return guard{}, nil, err
	}
	if token != nil && readToken != nil && token().Equal(readToken()) {
		return guard{}, nil, errors.New(
			"--listen-read-token-file holds the admin token, which can change things: make another")
	}
	return guard{token: token, readToken: readToken, own: own}, config, nil
}

func (o ListenOptions) checkTCP() error {
	host, _, err := net.SplitHostPort(o.Address)
	switch {
	case err != nil:
		return fmt.Errorf("--listen %q: write unix://PATH or HOST:PORT", o.Address)
	case o.TokenFile+o.ReadTokenFile+o.ClientCAFile == "":
		return fmt.Errorf("--listen %s would let anyone in: add --listen-token-file or --listen-client-ca-file", o.Address)
	case o.CertFile != "":
		return nil
	case o.ClientCAFile != "" || o.KeyFile != "":
		return errors.New("--listen-client-ca-file and --listen-key-file need --listen-cert-file")
	case !access.IsLoopback(host):
		return fmt.Errorf(
			"--listen %s reaches beyond loopback, so it needs TLS: add --listen-cert-file and --listen-key-file",
			o.Address)
	}
	return nil
}

// followToken returns nil if no file is named.
func followToken(file string) (func() *access.Token, error) {
	if file == "" {
		return nil, nil
	}
	return access.FollowToken(func() (string, error) {
		token, err := access.ReadToken(file)
		if err == nil && len(token) < minTokenLength {
			err = fmt.Errorf("the token in %s is shorter than %d characters: make one with `openssl rand -hex 32`",
				file, minTokenLength)
		}
		return token, err
	})
}

func (o ListenOptions) serverTLS() (*ownCertificate, *tls.Config, error) {
	if o.CertFile == "" {
		return nil, nil, nil
	}
	certificate, err := access.ReadCertificate(o.CertFile, o.KeyFile)
	if err != nil {
		return nil, nil, err
	}
	config := &tls.Config{
		MinVersion:     tls.VersionTLS12,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return certificate(), nil },
	}
	if o.ClientCAFile != "" {
		// The guard turns away a caller with neither certificate nor token, and can say why.
		config.ClientAuth = tls.VerifyClientCertIfGiven
		config.ClientCAs, err = access.ReadAuthorities(o.ClientCAFile)
	}
	own := &ownCertificate{current: certificate, authorities: config.ClientCAs}
	if o.KeyFile != "" && o.KeyFile != o.CertFile {
		own.file = o.CertFile
	}
	return own, config, err
}

func (l *Listener) listenUnix(path string) error {
	path, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	l.address = "unix://" + path
	l.socket, err = unixsock.Listen(path)
	return err
}

func (l *Listener) listenTCP(address string, config *tls.Config) error {
	host, _, _ := net.SplitHostPort(address)
	var err error
	if host == "" || net.ParseIP(host).IsUnspecified() {
		if host, err = os.Hostname(); err != nil {
			return err
		}
	}
	if l.socket, err = net.Listen("tcp", address); err != nil {
		return err
	}
	_, port, _ := net.SplitHostPort(l.socket.Addr().String())
	scheme := "http://"
	if config != nil {
		scheme, l.socket = "https://", tls.NewListener(l.socket, config)
	}
	l.address = scheme + net.JoinHostPort(host, port)
	return nil
}

// Address is where clients reach the API, in a form that NewClient takes.
func (l *Listener) Address() string { return l.address }

// Close closes a listener that will not be served.
func (l *Listener) Close() error {
	if l.local != nil {
		return errors.Join(l.socket.Close(), l.local.Close())
	}
	return l.socket.Close()
}

// Serve answers the requests that pass the guard. When ctx ends it gives those in flight a moment, and returns nil.
func (l *Listener) Serve(ctx context.Context, handler http.Handler) error {
	if l.local == nil {
		return l.serve(ctx, handler)
	}
	return errlist.Together(ctx,
		func(ctx context.Context) error { return l.serve(ctx, handler) },
		func(ctx context.Context) error { return l.local.serve(ctx, handler) })
}

func (l *Listener) serve(ctx context.Context, handler http.Handler) error {
	server := &http.Server{
		Handler:           l.guard.wrap(handler),
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    64 << 10,
		// Strangers' failed handshakes would fill the log.
		ErrorLog: log.New(io.Discard, "", 0),
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(l.socket) }()
	select {
	case err := <-failed:
		return errors.Join(err, server.Close())
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	if server.Shutdown(grace) != nil {
		_ = server.Close()
	}
	<-failed
	return nil
}
