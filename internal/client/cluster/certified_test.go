package cluster

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/base/pki"
	"github.com/stowage/stowage/internal/testkit/testenv"
	"github.com/stowage/stowage/mesos"
)

func TestAHostCannotAnswerForAnother(t *testing.T) {
	authority, err := pki.NewAuthority()
	testenv.Must(t, err)
	pair, err := authority.Issue(pki.Identity{Role: pki.Host, Name: "two"}, []string{"127.0.0.1"}, time.Hour)
	testenv.Must(t, err)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		node.WriteJSON(w, node.Status{AgentID: "agent"})
	}))
	server.TLS = &tls.Config{
		Certificates: []tls.Certificate{{Certificate: [][]byte{pair.Certificate.Raw}, PrivateKey: pair.Key}},
	}
	server.StartTLS()
	defer server.Close()
	roots := x509.NewCertPool()
	roots.AddCert(authority.Certificate)
	c, err := New(Options{Master: server.URL, AdminTransport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}})
	testenv.Must(t, err)
	greet := func(name string) error {
		host := &Host{ID: &mesos.AgentID{Value: new("agent")}, Name: name, Info: &mesos.AgentInfo{Hostname: &name}}
		_, err := c.greet(t.Context(), host, server.URL)
		return err
	}
	testenv.Must(t, greet("two"))
	if err := greet("one"); err == nil || !strings.Contains(err.Error(), `certificate of the host "two"`) {
		t.Errorf("two's API passed for one's: %v", err)
	}
}
