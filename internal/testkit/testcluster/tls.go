package testcluster

import (
	"encoding/json"
	"net/http"
	"os"
	"time"

	"github.com/stowage/stowage/internal/testkit/testpki"
)

// issueCertificate gives Stowage's commands and daemons a certificate for 127.0.0.1, through the environment.
func (c *Cluster) issueCertificate() {
	c.t.Helper()
	ca := testpki.NewAuthority(c.t)
	c.files.CA = ca.File
	c.files.Cert, c.files.Key = ca.Issue("127.0.0.1")
	c.t.Setenv("STOWAGE_CA_FILE", c.files.CA)
	c.t.Setenv("STOWAGE_CERT_FILE", c.files.Cert)
	c.t.Setenv("STOWAGE_KEY_FILE", c.files.Key)
}

// requireTLS has the masters and agents that are made from now on insist on TLS, and on that certificate.
func (c *Cluster) requireTLS() {
	c.t.Helper()
	environment := map[string]string{"PATH": os.Getenv("PATH")}
	for name, value := range map[string]string{
		"ENABLED": "true", "CA_FILE": c.files.CA, "CERT_FILE": c.files.Cert, "KEY_FILE": c.files.Key,
		"REQUIRE_CLIENT_CERT": "true", "VERIFY_SERVER_CERT": "true", "VERIFY_IPADD": "true", "HOSTNAME_VALIDATION_SCHEME": "openssl",
	} {
		environment["LIBPROCESS_SSL_"+name] = value
		c.tlsEnv = append(c.tlsEnv, "LIBPROCESS_SSL_"+name+"="+value)
	}
	executorEnvironment, err := json.Marshal(environment)
	c.must(err)
	c.options.AgentArgs = append(c.options.AgentArgs, "--executor_environment_variables="+string(executorEnvironment))
}

// transport reaches Mesos, and keeps no connection.
func (c *Cluster) transport() *http.Transport {
	anonymous, err := c.files.Mesos()
	c.must(err)
	transport := anonymous.(*http.Transport)
	transport.DisableKeepAlives = true
	return transport
}

// needWorkingTLS fails unless the master answers on one connection, and skips the test if it answers on no
// later one. Built without libevent, Mesos can stop serving TLS once any client has closed a connection.
func (c *Cluster) needWorkingTLS(master string) {
	c.t.Helper()
	const connections = 5
	client := http.Client{Transport: c.transport(), Timeout: 10 * time.Second}
	call := func() error {
		response, err := client.Get(master + "/health")
		if err != nil {
			return err
		}
		return response.Body.Close()
	}
	c.Eventually("the master to answer over TLS", func() bool { return call() == nil })
	for range connections {
		if err := call(); err != nil {
			c.t.Skipf("skipped, because this build of Mesos answered over TLS only until a connection was closed: %v", err)
		}
	}
}
