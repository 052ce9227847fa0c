package core

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/spec"
	"github.com/stowage/stowage/mesos"
)

// PeerList is a new content for a running task's spec.PeersFile. It is to be answered with PeersSent.
type PeerList struct {
	Task      string
	Host      *cluster.Host
	Container *mesos.ContainerID
	Text      string
}

func digestOf(list string) string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(list))) }

// refreshPeers works out the list that a set's tasks should have. Those that have another are then unsettled.
func (c *Core) refreshPeers(s *service) {
	if !s.tellsPeers() || !c.surveyed {
		s.peers, s.peersDigest = "", ""
		return
	}
	list := spec.PeerList(c.peersOf(s))
	if list == s.peers {
		return
	}
	s.peers, s.peersDigest = list, digestOf(list)
	for _, m := range s.inOrder() {
		if m.Task != nil {
			c.index(m)
		}
	}
}

func (s *service) tellsPeers() bool { return s.shape.Peers && !s.Restored && !s.Removing }

// owesPeers also holds until a survey has shown what the list is.
func (m *member) owesPeers() bool {
	return m.Task != nil && m.service.tellsPeers() && (m.Task.Peers == "" || m.Task.Peers != m.service.peersDigest)
}

func (c *Core) sendPeers(m *member, now time.Time) {
	t := m.Task
	if !m.owesPeers() || m.service.peers == "" || !t.running() || t.Stopping || t.container == nil || !c.inTouch(t.Agent) ||
		t.postman.underWay || !t.postman.retry.due(now) {
		return
	}
	// A call that fails may have had its effect, so from here on the file's content is unknown.
	if t.postman.underWay = true; t.Peers != "" {
		t.Peers = ""
		c.saveMember(m)
	}
	c.out.PeerLists = append(c.out.PeerLists, PeerList{Task: t.ID, Host: c.hosts[t.Agent], Container: t.container, Text: m.service.peers})
}

// PeersSent takes the result of a PeerList.
func (c *Core) PeersSent(list PeerList, err error) {
	m := c.byTask[list.Task]
	if m == nil {
		return
	}
	t := m.Task
	if t.postman.underWay = false; err != nil {
		if t.postman.problem == "" && !t.Stopping {
			c.tell(m, "%s cannot be given the list of its peers: %v", m.name, err)
		}
		t.postman.problem = brief(err.Error())
		t.postman.retry.postpone(c.Now(), operationDelays)
	} else {
		t.Peers, t.postman = digestOf(list.Text), courier{}
		c.saveMember(m)
	}
	c.refile(m)
}

func (t *task) whyOldPeers() string {
	return strings.TrimSuffix("its list of peers is not current yet: "+t.postman.problem, ": ")
}

// peersWritten is the digest of the list that a task writes as it starts. An entry point has no shell code to do so.
func peersWritten(info *mesos.TaskInfo, peers []spec.Peer) string {
	if peers == nil || !info.GetCommand().GetShell() {
		return ""
	}
	return digestOf(spec.PeerList(peers))
}
