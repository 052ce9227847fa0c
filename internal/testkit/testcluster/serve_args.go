package testcluster

// RestartProviderWith runs stowage serve with more arguments from now on. It needs a serve of its own.
func (n *Node) RestartProviderWith(args ...string) {
	n.c.t.Helper()
	n.StopProvider()
	n.serve.argv = append(n.serve.argv, args...)
	n.StartProvider()
}

// SetProviderEnv adds variables to stowage serve from its next start on. It needs a serve of its own.
func (n *Node) SetProviderEnv(variables ...string) { n.serve.env = append(n.serve.env, variables...) }
