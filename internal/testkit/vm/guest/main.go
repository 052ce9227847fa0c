// Command guest is the agent inside a test VM. It runs scripts and writes files for the test outside.
package main

import (
	"bytes"
	"errors"
	"io/fs"
	"log"
	"net/rpc"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/stowage/stowage/internal/testkit/vm/wire"
)

// Guest has the calls.
type Guest struct{}

// Run runs a bash script that ends at its first failure.
func (Guest) Run(script string, result *wire.Result) error {
	var stdout, stderr bytes.Buffer
	cmd := exec.Command("bash", "-e", "-o", "pipefail", "-c", script)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	cmd.WaitDelay = time.Second // A process that is left in the background may hold the pipes.
	if err := cmd.Run(); cmd.ProcessState == nil {
		return err
	}
	*result = wire.Result{Stdout: stdout.Bytes(), Stderr: stderr.Bytes(), Status: cmd.ProcessState.ExitCode()}
	return nil
}

// Write writes a piece of a file, and makes its directory.
func (Guest) Write(piece wire.Piece, written *int) error {
	if piece.Offset == 0 {
		// A program that runs cannot be overwritten, but it can be removed.
		if err := os.Remove(piece.Path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if err := os.MkdirAll(filepath.Dir(piece.Path), 0o755); err != nil {
			return err
		}
	}
	file, err := os.OpenFile(piece.Path, os.O_WRONLY|os.O_CREATE, piece.Mode)
	if err != nil {
		return err
	}
	*written, err = file.WriteAt(piece.Data, piece.Offset)
	return errors.Join(err, file.Close())
}

// connection closes its port as soon as the other side has gone, so that no late reply reaches the next client.
type connection struct {
	*os.File
	ended chan struct{}
}

func (c connection) Read(p []byte) (int, error) {
	n, err := c.File.Read(p)
	if err != nil && c.Close() == nil {
		close(c.ended)
	}
	return n, err
}

func serve(name string) {
	for ; ; time.Sleep(200 * time.Millisecond) {
		port, err := os.OpenFile("/dev/virtio-ports/"+name, os.O_RDWR, 0)
		if err != nil {
			continue // udev has yet to name it.
		}
		// This blocks until a client is there.
		if _, err := port.WriteString(wire.Greeting); err != nil {
			port.Close()
			continue
		}
		conn := connection{port, make(chan struct{})}
		go rpc.ServeConn(conn)
		<-conn.ended
	}
}

func main() {
	if err := rpc.Register(Guest{}); err != nil {
		log.Fatal(err)
	}
	go serve(wire.ShellPort)
	serve(wire.TestPort)
}
