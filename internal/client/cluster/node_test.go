package cluster

import (
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/mesos"
)

func serveStatus(t *testing.T, agentID string) string {
	path := filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unix", path)
	if err != nil {
		t.Fatal(err)
	}
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			node.WriteJSON(w, node.Status{AgentID: agentID})
		}),
	}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return socketScheme + path
}

func advertising(address string) []*mesos.Attribute {
	return []*mesos.Attribute{{Name: new(node.Attribute), Text: &mesos.Value_Text{Value: &address}}}
}

func TestNodeFindsOnlyTheHostsOwnAPI(t *testing.T) {
	ours, theirs, unattached := serveStatus(t, "a1"), serveStatus(t, "a2"), serveStatus(t, "")
	master := httptest.NewServer(http.NotFoundHandler())
	defer master.Close()
	for name, test := range map[string]struct {
		provider, agent, flag string
		want                  error
	}{
		"provider's attribute":                 {provider: ours, agent: theirs},
		"agent's attribute":                    {agent: ours},
		"flag":                                 {provider: theirs, flag: ours},
		"flag, for a serve without its agent":  {flag: unattached},
		"flag of another host":                 {flag: theirs, want: ErrNoAdmin},
		"nothing":                              {want: ErrNoAdmin},
		"same path as this machine's socket":   {provider: theirs, want: ErrAdminElsewhere},
		"same path, serve here is not in step": {provider: unattached, want: ErrAdminElsewhere},
	} {
		c, err := New(Options{Master: master.URL, Admin: test.flag})
		if err != nil {
			t.Fatal(err)
		}
		remote := &Host{
			ID:        &mesos.AgentID{Value: new("a1")},
			Info:      &mesos.AgentInfo{Hostname: new("far.invalid"), Attributes: advertising(test.agent)},
			Providers: []*Provider{{Info: &mesos.ResourceProviderInfo{Attributes: advertising(test.provider)}}},
		}
		if node, err := c.Node(t.Context(), remote); !errors.Is(err, test.want) || node.Greeting.AgentID == "a2" {
			t.Errorf("%s: got %+v and %v, want %v", name, node.Greeting, err, test.want)
		}
	}
}

func TestFindHost(t *testing.T) {
	host := func(id, hostname string, port int32) *Host {
		return &Host{ID: &mesos.AgentID{Value: &id}, Name: id, Info: &mesos.AgentInfo{Hostname: &hostname, Port: &port}}
	}
	hosts := []*Host{host("S0", "a", 1), host("S1", "b", 1), host("S2", "b", 2)}
	for name, want := range map[string]string{"A": "S0", "b:2": "S2", "S1": "S1", "b": "could mean any of S1, S2", "c": "no host", "": "name one of"} {
		found, err := FindHost(hosts, name)
		if err == nil && found.Name != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v and %v, want %s", name, found, err, want)
		}
	}
}
