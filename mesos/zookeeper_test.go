package mesos

import (
	"errors"
	"net"
	"testing"
)

func TestAZooKeeperThatHangsUpIsWaitedFor(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			conn.Close()
		}
	}()
	electing := ensemble{servers: []string{listener.Addr().String()}, path: "/mesos"}
	if _, err := electing.leader(t.Context()); !errors.Is(err, ErrNoLeader) {
		t.Errorf("a server that hangs up gives %v", err)
	}
	listener.Close()
	if _, err := electing.leader(t.Context()); err == nil || errors.Is(err, ErrNoLeader) {
		t.Errorf("a server that is down gives %v", err)
	}
}
