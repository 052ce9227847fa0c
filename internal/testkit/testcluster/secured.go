package testcluster

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stowage/stowage/internal/base/access"
	"github.com/stowage/stowage/internal/testkit/testpki"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/masterpb"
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

	ca := testpki.NewAuthority(t)
	cert, key := ca.Issue("127.0.0.1")
	credential := fmt.Sprintf(`{"principal": "stowage", "secret": %q}`, rand.Text())
	credentials := c.WriteFile("credentials.json", `{"credentials": [`+credential+`]}`)
	jwtKey, token := c.WriteFile("jwt.key", rand.Text()+"\n"), c.WriteFile("admin.token", rand.Text())
	for name, path := range map[string]string{"CA": ca.File, "CERT": cert, "KEY": key, "CREDENTIAL": c.WriteFile("credential.json", credential), "ADMIN_TOKEN": token} {
		t.Setenv("STOWAGE_"+name+"_FILE", path)
	}
	environment := map[string]string{"PATH": os.Getenv("PATH")}
	for name, value := range map[string]string{
		"ENABLED": fmt.Sprint(secured.TLS), "CA_FILE": ca.File, "CERT_FILE": cert, "KEY_FILE": key,
		"REQUIRE_CLIENT_CERT": "true", "VERIFY_SERVER_CERT": "true", "VERIFY_IPADD": "true", "HOSTNAME_VALIDATION_SCHEME": "openssl",
	} {
		environment["LIBPROCESS_SSL_"+name] = value
	}
	executorEnvironment, err := json.Marshal(environment)
	c.must(err)
	authenticated := []string{"--authenticate_http_readonly", "--authenticate_http_readwrite"}

	c.master, c.Master = c.newMesosDaemon(
		"master",
		"mesos-master",
		"127.0.0.1",
		append(authenticated, "--work_dir="+c.Dir+"/master", "--registry=in_memory",
			"--credentials="+credentials, "--authenticate_http_frameworks", "--http_framework_authenticators=basic")...)
	node := c.newNode(0)
	c.Nodes = []*Node{node}
	node.agent.argv = append(append(node.agent.argv, authenticated...), "--http_credentials="+credentials,
		"--authenticate_http_executors", "--jwt_secret_key="+jwtKey,
		"--executor_environment_variables="+string(executorEnvironment))
	for _, d := range []*daemon{c.master, node.agent} {
		for name, value := range environment {
			d.env = append(d.env, name+"="+value)
		}
	}
	if c.master.start(); secured.TLS {
		c.Master, node.URL = strings.Replace(c.Master, "http:", "https:",
			1), strings.Replace(node.URL, "http:", "https:", 1)
		c.needWorkingTLS(access.Files{CA: ca.File, Cert: cert, Key: key, Credential: credentials})
	}
	node.agent.start()

	listen := func(address string) []string {
		return []string{
			"--listen",
			address,
			"--listen-cert-file",
			cert,
			"--listen-key-file",
			key,
			"--listen-token-file",
			token,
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

// needWorkingTLS fails unless the master answers on one connection, and skips the test if it answers on no
// later one. Built without libevent, Mesos can stop serving TLS once any client has closed a connection.
func (c *Cluster) needWorkingTLS(files access.Files) {
	c.t.Helper()
	const connections, answerPatience = 5, 10 * time.Second
	transport, err := files.Mesos()
	c.must(err)
	master, err := mesos.NewClient(c.Master, transport)
	c.must(err)
	call := func() error {
		ctx, cancel := context.WithTimeout(context.Background(), answerPatience)
		defer cancel()
		return master.Call(ctx, &masterpb.Call{Type: masterpb.Call_GET_AGENTS.Enum()}, nil)
	}
	c.Eventually("the master to answer over TLS", func() bool { return call() == nil })
	for range connections {
		(&http.Client{Transport: transport}).CloseIdleConnections()
		if err := call(); err != nil {
			c.t.Skipf("skipped, because this build of Mesos answered over TLS only until a connection was closed: %v", err)
		}
	}
}
