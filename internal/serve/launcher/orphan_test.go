package launcher

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stowage/stowage/internal/base/unixsock"
)

const listenVariable = "STOWAGE_TEST_LISTEN"

func TestOnlyAProcessLaunchedForTheSocketIsEnded(t *testing.T) {
	if socket := os.Getenv(listenVariable); socket != "" {
		listener, err := unixsock.Listen(socket)
		if err != nil {
			t.Fatal(err)
		}
		defer listener.Close()
		fmt.Println("listening")
		_, _ = io.ReadAll(os.Stdin)
		return
	}
	for endpoint, ended := range map[string]bool{socketName: true, "another.sock": false} {
		dir := t.TempDir()
		socket := filepath.Join(dir, socketName)
		server := exec.Command("/proc/self/exe", "-test.run=^"+t.Name()+"$")
		server.Env = append(os.Environ(), listenVariable+"="+socket,
			endpointVariable+"=unix://"+filepath.Join(dir, endpoint))
		input, _ := server.StdinPipe()
		output, _ := server.StdoutPipe()
		if err := server.Start(); err != nil {
			t.Fatal(err)
		}
		if line, err := bufio.NewReader(output).ReadString('\n'); line != "listening\n" {
			t.Fatal(line, err)
		}
		reported := endOrphan(t.Context(), socket)
		_ = input.Close()
		if err := server.Wait(); reported != ended || (err != nil) != ended {
			t.Errorf("launched for %s: reported as ended %t, and exited with %v", endpoint, reported, err)
		}
	}
}
