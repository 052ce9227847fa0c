package mesos

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"
)

// contenderPrefix begins the name of each master's node. A sequence number of fixed width follows, and the lowest leads.
const contenderPrefix = "json.info_"

// zooKeeperSchemes gives the scheme of the masters, which ZooKeeper does not record.
var zooKeeperSchemes = map[string]string{"zk": "http", "zk+https": "https"}

// ensemble is the ZooKeeper servers and the node under which masters hold their election.
type ensemble struct {
	servers []string
	path    string
	// digest is USER:PASSWORD, or "".
	digest string
}

// parseEnsemble takes what follows zk://. As in Mesos, the credentials are not percent-encoded.
// An error quotes nothing, because any part of a malformed address may be the password.
func parseEnsemble(address string) (e ensemble, _ error) {
	const form = "write zk://[USER:PASSWORD@]HOST:PORT,HOST:PORT/PATH"
	if at := strings.LastIndex(address, "@"); at >= 0 {
		if e.digest, address = address[:at], address[at+1:]; !strings.Contains(e.digest, ":") {
			return e, errors.New("the ZooKeeper address has a user without a password: " + form)
		}
	}
	servers, node, found := strings.Cut(address, "/")
	if !found {
		return e, errors.New("the ZooKeeper address has no path, such as /mesos: " + form)
	}
	e.path = path.Clean("/" + node)
	for server := range strings.SplitSeq(servers, ",") {
		parsed, err := url.Parse("//" + strings.TrimSpace(server))
		if err != nil || parsed.Hostname() == "" || parsed.Host != strings.TrimSpace(server) {
			return e, fmt.Errorf("server %d of the ZooKeeper address is not HOST:PORT: %s", len(e.servers)+1, form)
		}
		port := cmp.Or(parsed.Port(), strconv.Itoa(zk.DefaultPort))
		e.servers = append(e.servers, net.JoinHostPort(parsed.Hostname(), port))
	}
	return e, nil
}

// String leaves the credentials out.
func (e ensemble) String() string { return strings.Join(e.servers, ",") + e.path }

// leader asks the servers one by one, since the library gives up on all if one name does not resolve.
func (e ensemble) leader(ctx context.Context) (string, error) {
	return firstAnswer(ctx, e.servers, func(ctx context.Context, server string) (string, error) {
		host, err := e.ask(ctx, server)
		switch {
		case err == nil:
			return host, nil
		case errors.Is(err, zk.ErrNoAuth), errors.Is(err, zk.ErrAuthFailed):
			return "", fmt.Errorf("ZooKeeper does not let this client read %s: check USER:PASSWORD in the address", e.path)
		case errors.Is(err, zk.ErrNoNode):
			return "", fmt.Errorf("ZooKeeper has no node %s: give the path that the masters have in --zk", e.path)
		}
		return "", &ConnectionError{fmt.Errorf("ZooKeeper at %s: %w", server, err)}
	})
}

func (e ensemble) ask(ctx context.Context, server string) (string, error) {
	var reached atomic.Bool
	conn, _, err := zk.Connect([]string{server}, searchLimit, zk.WithLogger(log.New(io.Discard, "", 0)),
		zk.WithDialer(func(network, address string, timeout time.Duration) (net.Conn, error) {
			conn, err := net.DialTimeout(network, address, timeout)
			reached.CompareAndSwap(false, err == nil)
			return conn, err
		}))
	if err != nil {
		return "", err
	}
	var host string
	read := make(chan error, 1)
	go func() {
		var err error
		host, err = e.read(conn)
		read <- err
	}()
	select {
	case err = <-read:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		go conn.Close() // Without a session, this takes a second.
		// While the servers hold an election of their own, each hangs up on its clients.
		if reached.Load() && (errors.Is(err, zk.ErrNoServer) || errors.Is(err, zk.ErrConnectionClosed)) {
			err = fmt.Errorf("%w: %w", ErrNoLeader, err)
		}
		return "", err
	}
	conn.Close()
	return host, nil
}

// nodeReader is the part of a connection that finds the leader.
type nodeReader interface {
	AddAuth(scheme string, auth []byte) error
	Children(path string) ([]string, *zk.Stat, error)
	Get(path string) ([]byte, *zk.Stat, error)
}

func (e ensemble) read(conn nodeReader) (string, error) {
	if e.digest != "" {
		if err := conn.AddAuth("digest", []byte(e.digest)); err != nil {
			return "", err
		}
	}
	children, _, err := conn.Children(e.path)
	if err != nil {
		return "", err
	}
	slices.Sort(children)
	for _, child := range children {
		if !strings.HasPrefix(child, contenderPrefix) {
			continue
		}
		data, _, err := conn.Get(path.Join(e.path, child))
		if errors.Is(err, zk.ErrNoNode) {
			continue // Its session has just ended.
		}
		if err != nil {
			return "", err
		}
		var master struct {
			Hostname string
			Port     uint16
			Address  struct{ IP string }
		}
		if json.Unmarshal(data, &master) != nil || master.Port == 0 {
			return "", fmt.Errorf("the node %s does not describe a master", path.Join(e.path, child))
		}
		// The name comes first, as in a master's redirect, because a certificate has it.
		return net.JoinHostPort(cmp.Or(master.Hostname, master.Address.IP), strconv.Itoa(int(master.Port))), nil
	}
	return "", ErrNoLeader
}
