package mesos

import (
	"errors"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/go-zookeeper/zk"
)

// election is three masters, of which the one at the index leader leads. With -1 none does.
type election struct {
	masters       []*httptest.Server
	leader, calls atomic.Int32
	// mishap, if set, is what the first master does with a call that it has taken.
	mishap atomic.Pointer[http.HandlerFunc]
}

func newElection(t *testing.T) (*election, *Client) {
	e := &election{}
	var list []string
	for i := range int32(3) {
		master := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			switch leader := e.leader.Load(); {
			case leader < 0:
				http.Error(w, "No leader elected", http.StatusServiceUnavailable)
			case leader != i:
				http.Redirect(w, r, strings.TrimPrefix(e.masters[leader].URL, "http:"), http.StatusTemporaryRedirect)
			case r.Method != http.MethodPost:
				w.WriteHeader(http.StatusMethodNotAllowed)
			default:
				if e.calls.Add(1); i == 0 && e.mishap.Load() != nil {
					(*e.mishap.Load())(w, r)
				}
			}
		}))
		master.Config.SetKeepAlivesEnabled(false)
		t.Cleanup(master.Close)
		e.masters, list = append(e.masters, master), append(list, master.Listener.Addr().String())
	}
	client, err := NewMasterClient(strings.Join(list, ","), nil)
	if err != nil {
		t.Fatal(err)
	}
	return e, client
}

func TestAListFollowsTheLeader(t *testing.T) {
	e, client := newElection(t)
	for i, master := range e.masters {
		e.leader.Store(int32(i))
		if err := client.Call(t.Context(), &Labels{}, nil); err != nil || client.URL() != master.URL {
			t.Fatalf("with master %d leading: %v, at %s", i, err, client.URL())
		}
		master.Close()
		if i == len(e.masters)-1 {
			break
		}
		for _, stale := range []int32{int32(i), -1} {
			e.leader.Store(stale)
			if err := client.Call(t.Context(), &Labels{}, nil); !errors.Is(err, ErrNoLeader) || !Transient(err) {
				t.Fatalf("during the election: %v", err)
			}
		}
	}
	if err := client.Call(t.Context(), &Labels{}, nil); errors.Is(err, ErrNoLeader) || !Transient(err) {
		t.Fatalf("with every master down: %v", err)
	}
	if calls := e.calls.Load(); calls != 3 {
		t.Fatalf("%d calls arrived", calls)
	}
}

func TestACallThatMayHaveArrivedIsNotSentToTheNextLeader(t *testing.T) {
	for name, mishap := range map[string]http.HandlerFunc{
		"dies":    func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"freezes": func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e, client := newElection(t)
			if err := client.Call(t.Context(), &Labels{}, nil); err != nil {
				t.Fatal(err)
			}
			e.mishap.Store(new(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				e.leader.Store(1)
				mishap(w, r)
			})))
			err := client.Call(t.Context(), &Labels{}, nil)
			if !Transient(err) || !errors.Is(err, ErrNoLeader) || e.calls.Load() != 2 {
				t.Fatalf("got %v after %d calls", err, e.calls.Load())
			}
			if err := client.Call(t.Context(), &Labels{}, nil); err != nil || client.URL() != e.masters[1].URL {
				t.Fatalf("the next call: %v, at %s", err, client.URL())
			}
		})
	}
}

func TestMasterAddresses(t *testing.T) {
	for address, want := range map[string]string{
		"a:1":                                "http://a:1",
		"https://a:1, b:2":                   "https://a:1, b:2",
		"zk://a:1,b/mesos/":                  "zk://a:1,b:2181/mesos",
		"zk+https://me:hunter2@[::1]:1/m":    "zk+https://[::1]:1/m",
		"zk://me:hunter2/,@:%hunter2@a:1/m":  "zk://a:1/m",
		"https://a:1,http://b:2":             "differ in more than host and port",
		"a:1,,b:2":                           "master 2 of the list",
		"a:1,me:hunter2@b:2":                 "must not hold credentials",
		"kz://me:hunter2@a:1,b:2/m":          "must not hold credentials",
		"zk://hunter2@a:1/m":                 "without a password",
		"zk://me:hunter2@a:1":                "no path",
		"zk://me:hunter2/m":                  "server 1",
		"zk://me:hunter2@a:1,,b:2/mesos/two": "server 2",
	} {
		var got string
		if client, err := NewMasterClient(address, nil); err != nil {
			got = err.Error()
		} else {
			got = client.URL()
		}
		if !strings.Contains(got, want) || strings.Contains(got, "hunter2") {
			t.Errorf("%s: got %q, want %q", address, got, want)
		}
	}
	e, err := parseEnsemble("me:p@ss/word@a:1/m")
	if err != nil || e.digest != "me:p@ss/word" || !slices.Equal(e.servers, []string{"a:1"}) {
		t.Errorf("got %#v, %v", e, err)
	}
}

// contenders holds the nodes under the masters' path. An empty one has gone since it was listed.
type contenders map[string]string

func (contenders) AddAuth(string, []byte) error { return nil }

func (c contenders) Children(string) ([]string, *zk.Stat, error) {
	return slices.Collect(maps.Keys(c)), nil, nil
}

func (c contenders) Get(node string) ([]byte, *zk.Stat, error) {
	if data := c[path.Base(node)]; data != "" {
		return []byte(data), nil, nil
	}
	return nil, nil, zk.ErrNoNode
}

func TestTheEarliestContenderLeads(t *testing.T) {
	const named, nameless = `{"hostname": "m1", "ip": 16777343, "port": 5050}`, `{"address": {"ip": "::1"}, "port": 1}`
	for want, nodes := range map[string]contenders{
		"m1:5050":           {"json.info_0000000009": named, "json.info_0000000010": nameless, "info_0000000001": "?"},
		"[::1]:1":           {"json.info_0000000009": "", "json.info_0000000010": nameless},
		ErrNoLeader.Error(): {"log_replicas": "?"},
		"the node /m/json.info_0000000001 does not describe a master": {"json.info_0000000001": "{}"},
	} {
		got, err := ensemble{path: "/m"}.read(nodes)
		if err != nil {
			got = err.Error()
		}
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
