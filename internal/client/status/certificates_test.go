package status

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/base/pki"
	"github.com/stowage/stowage/internal/testkit/testenv"
)

func TestDoctorWarnsBeforeACertificateExpires(t *testing.T) {
	authority, err := pki.NewAuthority()
	testenv.Must(t, err)
	write := func(text []byte) string {
		path := filepath.Join(t.TempDir(), "file")
		testenv.Must(t, os.WriteFile(path, text, 0o600))
		return path
	}
	const day = 24 * time.Hour
	for lifetime, want := range map[time.Duration]Level{31 * day: OK, 29 * day: Warning, -time.Hour: Error} {
		pair, err := authority.Issue(pki.Identity{Role: pki.Host, Name: "one"}, []string{"127.0.0.1"}, lifetime)
		testenv.Must(t, err)
		key, err := pair.KeyPEM()
		testenv.Must(t, err)
		options := node.ListenOptions{
			Address: "127.0.0.1:0", CertFile: write(pki.Encode(pair.Certificate)), KeyFile: write(key),
			ClientCAFile: write(pki.Encode(authority.Certificate)),
		}
		listener, err := node.Listen(options)
		testenv.Must(t, err)
		ctx, stop := context.WithCancel(t.Context())
		served := make(chan error)
		go func() { served <- listener.Serve(ctx, http.NotFoundHandler()) }()
		transport, err := options.PeerTransport()
		testenv.Must(t, err)
		api, err := node.NewClient(listener.Address(), transport)
		testenv.Must(t, err)

		findings := append(examineServer(ctx, "one", "it", api, nil), ExamineCertificateFiles("", options.CertFile)...)
		if len(findings) != 2 || findings[0].Level != want || findings[1].Level != want {
			t.Errorf("with %s left: %+v", lifetime, findings)
		}
		stop()
		testenv.Must(t, <-served)
	}
}
