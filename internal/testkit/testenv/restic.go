package testenv

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"testing"
)

// NeedRestic skips the test unless restic is on PATH, and new enough.
func NeedRestic(t testing.TB) {
	t.Helper()
	var major, minor int
	output, err := exec.Command("restic", "version").Output()
	if err == nil {
		_, err = fmt.Sscanf(string(output), "restic %d.%d", &major, &minor)
	}
	if err != nil || major == 0 && minor < 18 {
		Lacking(t, "it needs restic 0.18 or later, from restic.net or conda-forge")
	}
}

// StartS3 runs MinIO on loopback until the test ends. It returns the URL of a bucket, and the variables with which a client gets in.
func StartS3(t testing.TB) (url string, env []string) {
	t.Helper()
	if _, err := exec.LookPath("minio"); err != nil {
		Lacking(t, "it needs minio, which conda-forge has as minio-server")
	}
	// On an address of its own, no other test takes the port before the server listens.
	listener, err := net.Listen("tcp", "127.0.90.3:0")
	Must(t, err)
	Must(t, listener.Close())
	const user, key = "backups", "key-to-the-bucket"
	dir, address := t.TempDir(), listener.Addr().String()
	Must(t, os.MkdirAll(dir+"/data/bucket", 0o700))
	server := exec.Command("minio", "server", "--quiet", "--address", address, "--certs-dir", dir+"/certs", dir+"/data")
	server.Env = append(os.Environ(), "MINIO_ROOT_USER="+user, "MINIO_ROOT_PASSWORD="+key, "MINIO_BROWSER=off", "MINIO_UPDATE=off")
	Must(t, server.Start())
	t.Cleanup(func() {
		_ = server.Process.Kill() // It may have ended already.
		_ = server.Wait()
	})
	url = "http://" + address
	Eventually(t, "MinIO", func() bool {
		reply, err := http.Get(url + "/minio/health/cluster")
		return err == nil && reply.Body.Close() == nil && reply.StatusCode == http.StatusOK
	})
	return url + "/bucket", []string{"AWS_ACCESS_KEY_ID=" + user, "AWS_SECRET_ACCESS_KEY=" + key}
}
