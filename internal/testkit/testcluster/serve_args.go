package testcluster

// RestartProviderWith runs stowage serve with more arguments from now on. It needs a serve of its own.
func (n *Node) RestartProviderWith(args ...string) {
	n.c.t.Helper()
	n.StopProvider()
	n.serve.argv = append(n.serve.argv, args...)
	n.StartProvider()
}
