package e2e

import (
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/go-zookeeper/zk"

	"github.com/stowage/stowage/internal/testkit/testcluster"
	"github.com/stowage/stowage/internal/testkit/testenv"
	"github.com/stowage/stowage/mesos"
)

func TestZooKeeperNamesTheLeader(t *testing.T) {
	testcluster.NeedMesos(t)
	t.Parallel()
	server := testenv.StartZooKeepers(t, 1)[0].Address
	conn, _, err := zk.Connect([]string{server}, testenv.Patience, zk.WithLogger(log.New(io.Discard, "", 0)))
	testenv.Must(t, err)
	defer conn.Close()
	testenv.Must(t, conn.AddAuth("digest", []byte("me:hunter2")))
	create := func(path, data string, flags int32) string {
		made, err := conn.Create(path, []byte(data), flags, zk.DigestACL(zk.PermAll, "me", "hunter2"))
		testenv.Must(t, err)
		return made
	}
	create("/mesos", "", 0)
	create("/mesos/log_replicas", "", 0)
	call := func(address string) (*mesos.Client, error) {
		client, err := mesos.NewMasterClient(address, nil)
		testenv.Must(t, err)
		return client, client.Call(t.Context(), &mesos.Labels{}, nil)
	}
	down := httptest.NewServer(nil)
	down.Close()
	address := fmt.Sprintf("zk://me:hunter2@%s,%s/mesos", down.Listener.Addr(), server)

	for address, want := range map[string]string{
		address: mesos.ErrNoLeader.Error(),
		"zk://me:hunter2@" + server + "/elsewhere": "has no node /elsewhere",
		"zk://me:hunter22@" + server + "/mesos":    "check USER:PASSWORD",
	} {
		if _, err := call(address); err == nil || !strings.Contains(err.Error(), want) ||
			strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q", address, err, want)
		}
	}

	contend := func() (*httptest.Server, string) {
		master := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Connection", "close")
		}))
		t.Cleanup(master.Close)
		info := fmt.Sprintf(`{"hostname": "127.0.0.1", "ip": 16777343, "port": %s}`,
			master.URL[strings.LastIndex(master.URL, ":")+1:])
		return master, create("/mesos/json.info_", info, zk.FlagEphemeral|zk.FlagSequence)
	}
	first, node := contend()
	second, _ := contend()
	client, err := call(address)
	if err != nil || client.URL() != first.URL {
		t.Fatalf("got %v, at %s", err, client.URL())
	}
	first.Close()
	if err := client.Call(t.Context(), &mesos.Labels{}, nil); !errors.Is(err, mesos.ErrNoLeader) {
		t.Fatalf("before the dead leader's session has ended: %v", err)
	}
	testenv.Must(t, conn.Delete(node, -1))
	if err := client.Call(t.Context(), &mesos.Labels{}, nil); err != nil || client.URL() != second.URL {
		t.Fatalf("got %v, at %s", err, client.URL())
	}
}
