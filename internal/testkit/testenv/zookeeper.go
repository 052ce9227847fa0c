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

// StartZooKeeper runs Debian's ZooKeeper on loopback until the test ends, and returns its address.
func StartZooKeeper(t testing.TB) string {
	t.Helper()
	if _, err := os.Stat(zooKeeperJar); err != nil {
		Lacking(t, "it needs ZooKeeper: install the package zookeeper")
	}
	// Java takes a while to listen. On an address of its own, no other test takes the port meanwhile.
	listener, err := net.Listen("tcp", "127.0.21.81:0")
	Must(t, err)
	Must(t, listener.Close())
	address, dir := listener.Addr().(*net.TCPAddr), t.TempDir()
	config := filepath.Join(dir, "zoo.cfg")
	Must(t, os.WriteFile(config, fmt.Appendf(nil, "tickTime=500\nmaxSessionTimeout=120000\ndataDir=%s\nforceSync=no\n"+
		"clientPortAddress=%s\nclientPort=%d\nadmin.enableServer=false\n", dir, address.IP, address.Port), 0o644))
	server := exec.Command("java", "-Xmx128m", "-XX:TieredStopAtLevel=1", "-cp", zooKeeperJar,
		"org.apache.zookeeper.server.ZooKeeperServerMain", config)
	Must(t, server.Start())
	t.Cleanup(func() {
		_ = server.Process.Kill() // It may have ended already.
		_ = server.Wait()
	})
	Eventually(t, "ZooKeeper", func() bool {
		conn, err := net.Dial("tcp", address.String())
		if err != nil {
			return false
		}
		defer conn.Close()
		_ = conn.SetDeadline(time.Now().Add(time.Second))
		_, _ = io.WriteString(conn, "srvr")
		reply, _ := io.ReadAll(conn)
		return strings.Contains(string(reply), "Mode: standalone")
	})
	return address.String()
}
