package testcluster

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"
)

// StartUnderACLs runs real Mesos with one host, whose master knows the principals stowage and other, and has the
// given ACLs. Commands and the scheduler hold only a bearer token for stowage. A proxy stands in for an authenticator
// module, and turns the token into Basic credentials. Methods that ask Mesos directly, such as Tasks, are turned away.
func StartUnderACLs(t *testing.T, acls string) *Cluster {
	t.Helper()
	NeedMesos(t)
	c := newCluster(t, Options{})
	secret, token := rand.Text(), rand.Text()
	credentials := c.WriteFile("credentials.json", fmt.Sprintf(
		`{"credentials": [{"principal": "stowage", "secret": %q}, {"principal": "other", "secret": %[1]q}]}`, secret))
	c.WriteFile("other.credential", "other "+secret)
	c.master, c.Master = c.newMesosDaemon("master", "mesos-master", "127.0.0.1",
		"--work_dir="+c.Dir+"/master", "--registry=in_memory", "--acls="+c.WriteFile("acls.json", acls),
		"--credentials="+credentials, "--authenticate_http_readonly", "--authenticate_http_readwrite",
		"--authenticate_http_frameworks", "--http_framework_authenticators=basic")
	node := c.newNode(0)
	c.Nodes = []*Node{node}
	c.master.start()
	node.agent.start()
	node.serve.start()

	master, err := url.Parse(c.Master)
	c.must(err)
	proxy := httptest.NewServer(&httputil.ReverseProxy{
		FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
		Rewrite: func(r *httputil.ProxyRequest) {
			if r.SetURL(master); r.In.Header.Get("Authorization") == "Bearer "+token {
				r.Out.SetBasicAuth("stowage", secret)
			}
			// The server closes a request's body when the reply begins, which would end a stream.
			if body, _ := io.ReadAll(r.In.Body); len(body) > 0 {
				r.Out.Body = io.NopCloser(bytes.NewReader(body))
			}
		},
		Transport: &http.Transport{DisableKeepAlives: true},
	})
	t.Cleanup(func() {
		_ = proxy.Listener.Close()
		proxy.CloseClientConnections()
	})
	c.Master = proxy.URL
	t.Setenv("STOWAGE_TOKEN_FILE", c.WriteFile("token", token))
	c.startScheduler()
	c.Eventually("a pool, and the scheduler", func() bool {
		return strings.Contains(c.Try("pool", "ls").Stdout, "default") &&
			strings.Contains(c.Try("ls").Stdout, "stowage.scheduler")
	})
	return c
}
