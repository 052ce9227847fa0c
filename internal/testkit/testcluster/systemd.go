package testcluster

import (
	"syscall"

	"github.com/stowage/stowage/internal/testkit/fdstore"
)

// Service is a host's stowage serve, with the test in the part of systemd.
type Service struct{ node *Node }

// AsService starts the host's serve again, with a descriptor store and more arguments.
// It waits for no provider, and needs a serve of its own.
func (n *Node) AsService(args ...string) Service {
	n.c.t.Helper()
	n.serve.stop(syscall.SIGTERM)
	n.serve.store, n.serve.argv = fdstore.New(n.c.t), append(n.serve.argv, args...)
	n.serve.start()
	return Service{n}
}

// Restart ends the keeper with a signal, and starts the next one. It waits for no provider.
func (s Service) Restart(signal syscall.Signal) {
	s.node.c.t.Helper()
	s.node.serve.stop(signal)
	s.node.serve.start()
}

// Stop is systemctl stop.
func (s Service) Stop() {
	s.node.serve.stop(syscall.SIGTERM)
	s.node.serve.store.Release()
}
