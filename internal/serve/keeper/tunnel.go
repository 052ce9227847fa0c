package keeper

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"syscall"
)

// A TLS session cannot be handed to another process. So a subscription over TLS goes through a tunnel: a process that
// only copies between that session and a Unix socket. It outlives the keeper, and ends when either side hangs up.
// It first writes a newline to the socket once it has connected, or else why it could not.

// StartTunnel runs this program with args, which must make it call Tunnel, and returns the tunnel's socket.
func StartTunnel(ctx context.Context, args []string) (net.Conn, error) {
	conn, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: append([]string{os.Args[0]}, args...), Stderr: os.Stderr,
		ExtraFiles: []*os.File{theirs}, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	err = cmd.Start()
	_ = theirs.Close()
	if err == nil {
		go func() { _ = cmd.Wait() }() // Its end shows on the socket.
		interruptWhenDone(ctx, conn)
		err = awaitTunnel(conn)
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

func awaitTunnel(conn net.Conn) error {
	var first [1]byte
	if _, err := conn.Read(first[:]); err != nil {
		return fmt.Errorf("the TLS tunnel did not start: %w", err)
	}
	if first[0] == '\n' {
		return nil
	}
	rest, _ := io.ReadAll(conn)
	return errors.New(string(first[:]) + string(rest))
}

// Tunnel is the tunnel's process. It disregards signals to stop, since the keeper chooses when the subscription ends.
func Tunnel(dial func() (net.Conn, error)) error {
	keeper, err := inheritLink("a tunnel")
	if err != nil {
		return err
	}
	defer keeper.Close()
	agent, err := dial()
	if err != nil {
		_, err = io.WriteString(keeper, err.Error())
		return err
	}
	defer agent.Close()
	if _, err := io.WriteString(keeper, "\n"); err != nil {
		return err
	}
	// Whichever side fails, the other learns of it by the hang-up.
	ended := make(chan struct{}, 2)
	go func() { _, _ = io.Copy(agent, keeper); ended <- struct{}{} }()
	go func() { _, _ = io.Copy(keeper, agent); ended <- struct{}{} }()
	<-ended
	return nil
}
