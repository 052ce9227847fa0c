package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/gofrs/flock"

	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/internal/testkit/testcluster"
	"github.com/stowage/stowage/internal/testkit/testenv"
)

// etcdLoad writes to an etcd without a pause, and watches its members.
type etcdLoad struct {
	t         *testing.T
	endpoints []string

	mu           sync.Mutex
	acknowledged []string
}

func (l *etcdLoad) keys() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.acknowledged)
}

func (l *etcdLoad) write(ctx context.Context) {
	client := &http.Client{Timeout: 2 * time.Second, Transport: &http.Transport{}}
	defer client.CloseIdleConnections()
	for i := 0; backoff.Sleep(ctx, 20*time.Millisecond) == nil; i++ {
		key := fmt.Sprint("key", i)
		body, _ := json.Marshal(map[string][]byte{"key": []byte(key), "value": []byte("of-" + key)})
		request, _ := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+l.endpoints[i%3]+"/v3/kv/put", bytes.NewReader(body))
		response, err := client.Do(request)
		if err != nil {
			continue
		}
		if _ = response.Body.Close(); response.StatusCode == http.StatusOK {
			l.mu.Lock()
			l.acknowledged = append(l.acknowledged, key)
			l.mu.Unlock()
		}
	}
}

// watchQuorum fails if two members are down at once. It looks at the first again, which may have come back meanwhile.
func (l *etcdLoad) watchQuorum(ctx context.Context) {
	down := func(endpoint string) bool {
		connection, err := new(net.Dialer).DialContext(ctx, "tcp", endpoint)
		if err == nil {
			_ = connection.Close()
		}
		return errors.Is(err, syscall.ECONNREFUSED)
	}
	for backoff.Sleep(ctx, 50*time.Millisecond) == nil {
		for i, one := range l.endpoints {
			if other := l.endpoints[(i+1)%3]; down(one) && down(other) && down(one) {
				l.t.Errorf("%s and %s are down at once", one, other)
				return
			}
		}
	}
}

func (l *etcdLoad) awaitWrites(when string) {
	l.t.Helper()
	before := len(l.keys())
	testenv.Eventually(l.t, "etcd to take writes "+when, func() bool { return len(l.keys()) >= before+10 })
}

func (l *etcdLoad) wantEveryWriteOnEveryMember() {
	l.t.Helper()
	for _, endpoint := range l.endpoints {
		var output []byte
		testenv.Eventually(l.t, "an answer from "+endpoint, func() bool {
			var err error
			output, err = exec.CommandContext(l.t.Context(), "etcdctl", "--endpoints", endpoint, "get", "--prefix", "key").Output()
			return err == nil
		})
		for _, key := range l.keys() {
			if !bytes.Contains(output, []byte(key+"\nof-"+key+"\n")) {
				l.t.Fatalf("%s has lost %s", endpoint, key)
			}
		}
	}
}

func TestTheEtcdExampleKeepsItsQuorumAndEveryWrite(t *testing.T) {
	t.Parallel()
	testenv.NeedProgram(t, "etcd", "etcd-server")
	testenv.NeedProgram(t, "etcdctl", "etcd-client")
	// No other test has the example's ports, but another run of this one would.
	ports := flock.New(filepath.Join(os.TempDir(), "stowage-etcd-example.lock"), flock.SetPermissions(0o644))
	testenv.Must(t, ports.Lock())
	t.Cleanup(func() { _ = ports.Close() })

	example, err := filepath.Abs("../examples/etcd.yaml")
	testenv.Must(t, err)
	text := readText(t, example)
	if lines := strings.Count(text, "\n"); lines > 40 {
		t.Errorf("the example has %d lines", lines)
	}
	c := testcluster.Start(t, testcluster.Options{Agents: 2, Capacity: "3GiB", CommonPorts: "31410-31429"})
	c.Stowage("apply", "-f", example, "--wait")

	load, first := &etcdLoad{t: t}, daemonsOf(c, "etcd")
	for _, m := range descriptionOf(c, "etcd").Members {
		load.endpoints = append(load.endpoints, net.JoinHostPort(descriptionOf(c, m.Host).Host.Address, strconv.Itoa(int(m.Ports[0]))))
	}
	if c.Real && first["etcd-0"].Host == first["etcd-1"].Host && first["etcd-0"].Host == first["etcd-2"].Host {
		t.Fatalf("the members are on one agent: %+v", first)
	}
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	stop := func() {
		cancel()
		running.Wait()
	}
	defer stop()
	running.Go(func() { load.write(ctx) })
	running.Go(func() { load.watchQuorum(ctx) })
	load.awaitWrites("at first")

	text = strings.Replace(text, "RETENTION: 1h", "RETENTION: 2h", 1)
	c.Stowage("apply", "--wait", "-f", c.WriteFile("updated.yaml", text))
	updated := daemonsOf(c, "etcd")
	for name, m := range updated {
		if m.Status != "running" || m.Version == first[name].Version {
			t.Fatalf("apply --wait has returned, and %s is %+v", name, m)
		}
	}
	load.awaitWrites("after the update")

	var complaint bytes.Buffer
	bad := c.Command("apply", "--wait", "--timeout", "0", "-f", c.WriteFile("bad.yaml", strings.Replace(text, "--data-dir", "--data-dri", 1)))
	bad.Stderr = &complaint
	testenv.Must(t, bad.Start())
	c.Eventually("etcd-2 to fail twice", func() bool { return descriptionOf(c, "etcd-2").Members[0].Restarts >= 2 })
	load.awaitWrites("beside a bad revision")

	c.Stowage("rollback", "etcd", "--wait")
	if err := bad.Wait(); err == nil || !strings.Contains(complaint.String(), "another revision") {
		t.Errorf("the wait for the bad revision ended with %v: %s", err, &complaint)
	}
	for name, m := range daemonsOf(c, "etcd") {
		if m.Status != "running" || m.Version != updated[name].Version || name != "etcd-2" && m.TaskID != updated[name].TaskID {
			t.Errorf("%s was %+v, and after the rollback is %+v", name, updated[name], m)
		}
	}
	load.awaitWrites("after the rollback")
	stop()
	load.wantEveryWriteOnEveryMember()
	t.Logf("all %d acknowledged writes are on each of %s", len(load.keys()), load.endpoints)
}
