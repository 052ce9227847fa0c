package testcluster

import (
	"crypto/rand"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// Secured shapes a cluster whose master and agent want credentials.
type Secured struct {
	// Credential and JWT are what stowage serve has to show the agent.
	Credential, JWT bool
	// TLS has Mesos insist on TLS, with its default ciphers, and on client certificates.
	TLS bool
}

// StartSecured runs real Mesos with one host, and the admin APIs on HTTPS with a token. Stowage's commands
// get their files from the environment. Methods that ask Mesos directly, such as Tasks, are turned away.
func StartSecured(t *testing.T, secured Secured) *Cluster {
	t.Helper()
	NeedMesos(t)
	c := newCluster(t, Options{})

	if c.issueCertificate(); secured.TLS {
		c.requireTLS()
	}
	credential := fmt.Sprintf(`{"principal": "stowage", "secret": %q}`, rand.Text())
	credentials := c.WriteFile("credentials.json", `{"credentials": [`+credential+`]}`)
	jwtKey, token := c.WriteFile("jwt.key", rand.Text()+"\n"), c.WriteFile("admin.token", rand.Text())
	t.Setenv("STOWAGE_CREDENTIAL_FILE", c.WriteFile("credential.json", credential))
	t.Setenv("STOWAGE_ADMIN_TOKEN_FILE", token)
	authenticated := []string{"--authenticate_http_readonly", "--authenticate_http_readwrite"}

	c.master, c.Master = c.newMesosDaemon(
		"master",
		"mesos-master",
		"127.0.0.1",
		append(authenticated, "--work_dir="+c.Dir+"/master", "--registry=in_memory",
			"--credentials="+credentials, "--authenticate_http_frameworks", "--http_framework_authenticators=basic")...)
	node := c.newNode(0)
	c.Nodes = []*Node{node}
	node.agent.argv = slices.Concat(node.agentArgs, authenticated,
		[]string{"--http_credentials=" + credentials, "--authenticate_http_executors", "--jwt_secret_key=" + jwtKey})
	if c.master.start(); secured.TLS {
		c.needWorkingTLS(c.Master)
	}
	node.agent.start()

	listen := func(address string) []string {
		return []string{
			"--listen", address, "--listen-cert-file", c.files.Cert, "--listen-key-file", c.files.Key, "--listen-token-file", token,
		}
	}
	adminAddress := c.freeAddress("127.0.0.1")
	t.Setenv("STOWAGE_ADMIN", "https://"+adminAddress) // for while the host has no provider to advertise it
	node.serve.argv = append(append(node.serve.argv, "--agent", node.URL), listen(adminAddress)...)
	if secured.JWT {
		node.serve.argv = append(node.serve.argv, "--jwt-secret-key", jwtKey)
	}
	if !secured.Credential {
		node.serve.env = []string{"STOWAGE_CREDENTIAL_FILE="}
	}
	node.serve.start()
	c.scheduler = c.newDaemon(
		"scheduler",
		append(
			[]string{Binary(t), "scheduler", "--master", c.Master, "--work-dir", filepath.Join(c.Dir, "scheduler")},
			listen(c.freeAddress("127.0.0.1"))...)...)
	c.scheduler.start()
	c.Eventually("a pool, and the scheduler", func() bool {
		return strings.Contains(c.Try("pool", "ls").Stdout, "default") && c.Try("ls").Code == 0
	})
	return c
}
