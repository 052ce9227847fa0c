// Package wire has the calls that a test makes to its VM's agent, over a virtual serial port.
package wire

import (
	"bufio"
	"fmt"
	"io/fs"
	"net"
	"net/rpc"
	"time"
)

// The agent serves two ports, so that a person can look around while a test holds the first.
const (
	TestPort  = "test"
	ShellPort = "shell"
)

// Greeting is the line with which the agent begins each connection. A port drops what is sent before that.
const Greeting = "stowage test agent\n"

// Result is how a script ended.
type Result struct {
	Stdout, Stderr []byte
	Status         int
}

// Piece is a part of a file. The piece at offset 0 replaces the file.
type Piece struct {
	Path   string
	Mode   fs.FileMode
	Offset int64
	Data   []byte
}

// Dial connects to the socket of a port, and waits for the agent.
func Dial(socket string, patience time.Duration) (*rpc.Client, error) {
	conn, err := net.Dial("unix", socket)
	if err != nil {
		return nil, err
	}
	_ = conn.SetReadDeadline(time.Now().Add(patience))
	// The agent sends nothing more until it is asked, so the buffer keeps nothing.
	for lines, line := bufio.NewReader(conn), ""; line != Greeting; {
		if line, err = lines.ReadString('\n'); err != nil {
			conn.Close()
			return nil, fmt.Errorf("the VM's agent did not answer: %w", err)
		}
	}
	return rpc.NewClient(conn), conn.SetReadDeadline(time.Time{})
}
