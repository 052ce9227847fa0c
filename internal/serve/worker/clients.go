package worker

import (
	"sync"

	"github.com/stowage/stowage/mesos"
)

// agentClients holds the worker's clients for its agent. Each has a pool of connections, so each is made only once.
type agentClients struct {
	mu sync.Mutex
	// byPrefix has the operator's client under "", and a client for each provider's containers under their prefix.
	byPrefix map[string]*mesos.Client
}

// operatorClient sends the credential that stowage serve was given.
func (d *daemon) operatorClient() (*mesos.Client, error) { return d.containerClient("") }

// containerClient may launch and stop the containers whose IDs start with prefix.
func (d *daemon) containerClient(prefix string) (*mesos.Client, error) {
	if d.JWTSecretKey == "" {
		prefix = ""
	}
	d.clients.mu.Lock()
	defer d.clients.mu.Unlock()
	if client := d.clients.byPrefix[prefix]; client != nil {
		return client, nil
	}
	transport, err := d.Access.Mesos()
	if err == nil && prefix != "" {
		transport, err = d.Access.Containers(d.JWTSecretKey, prefix)
	}
	if err != nil {
		return nil, err
	}
	client, err := mesos.NewClient(d.Agent, transport)
	if err != nil {
		return nil, err
	}
	if d.clients.byPrefix == nil {
		d.clients.byPrefix = map[string]*mesos.Client{}
	}
	d.clients.byPrefix[prefix] = client
	return client, nil
}
