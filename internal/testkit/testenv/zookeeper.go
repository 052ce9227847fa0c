package testenv

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

const zooKeeperJar = "/usr/share/java/zookeeper.jar"

// ZooKeeper is one server of Debian's ZooKeeper, on loopback.
type ZooKeeper struct {
	Address string

	t      testing.TB
	config string
	server *exec.Cmd
}

// StartZooKeepers runs an ensemble of that many servers until the test ends.
func StartZooKeepers(t testing.TB, count int) []*ZooKeeper {
	t.Helper()
	if _, err := os.Stat(zooKeeperJar); err != nil {
		Lacking(t, "it needs ZooKeeper: install the package zookeeper")
	}
	// Java takes a while to listen. On an address of its own, no other test takes a port meanwhile.
	const ip = "127.0.21.81"
	var held []net.Listener
	port := func() int {
		listener, err := net.Listen("tcp", ip+":0")
		Must(t, err)
		held = append(held, listener)
		return listener.Addr().(*net.TCPAddr).Port
	}
	var members strings.Builder
	for id := range count {
		fmt.Fprintf(&members, "server.%d=%s:%d:%d\n", id+1, ip, port(), port())
	}
	var ensemble []*ZooKeeper
	for id := range count {
		dir, clientPort := t.TempDir(), port()
		z := &ZooKeeper{t: t, Address: fmt.Sprint(ip, ":", clientPort), config: filepath.Join(dir, "zoo.cfg")}
		Must(t, os.WriteFile(filepath.Join(dir, "myid"), fmt.Append(nil, id+1), 0o644))
		Must(t, os.WriteFile(z.config, fmt.Appendf(nil, "tickTime=500\ninitLimit=40\nsyncLimit=20\nmaxSessionTimeout=120000\n"+
			"dataDir=%s\nforceSync=no\nclientPortAddress=%s\nclientPort=%d\nadmin.enableServer=false\n%s",
			dir, ip, clientPort, &members), 0o644))
		ensemble = append(ensemble, z)
	}
	for _, listener := range held {
		Must(t, listener.Close())
	}
	for _, z := range ensemble {
		z.launch()
		t.Cleanup(z.Kill)
	}
	for _, z := range ensemble {
		Eventually(t, "ZooKeeper", z.serves)
	}
	return ensemble
}

func (z *ZooKeeper) launch() {
	z.t.Helper()
	z.server = exec.Command("java", "-Xmx128m", "-XX:TieredStopAtLevel=1", "-cp", zooKeeperJar,
		"org.apache.zookeeper.server.quorum.QuorumPeerMain", z.config)
	Must(z.t, z.server.Start())
}

// Kill ends the server with SIGKILL.
func (z *ZooKeeper) Kill() {
	_ = z.server.Process.Kill() // It may have ended already.
	_ = z.server.Wait()
}

// Start brings a killed server back into its ensemble.
func (z *ZooKeeper) Start() {
	z.t.Helper()
	z.launch()
	Eventually(z.t, "ZooKeeper", z.serves)
}

func (z *ZooKeeper) serves() bool {
	conn, err := net.Dial("tcp", z.Address)
	if err != nil {
		return false
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Second))
	_, _ = io.WriteString(conn, "srvr")
	reply, _ := io.ReadAll(conn)
	return strings.Contains(string(reply), "Mode: ")
}
