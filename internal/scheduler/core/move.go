package core

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/mesos"
)

// The hosts carry out a move. The scheduler only stops the member for long enough that its volumes can be held. Those
// holds keep it from starting on the old volumes, so to let it go again is safe at any time.

type moveRecord struct {
	schedulerapi.Move
	// Host is the source's name, which outlasts its agent ID.
	Host string `json:"host"`
	// Paused is true while the member is Stopped for the move, and not by a user.
	Paused bool `json:"paused,omitempty"`
	// delay is why the member is not stopped yet, although its copy is ready.
	delay string
}

// Moving is a move that has to be seen through.
type Moving struct {
	schedulerapi.Move
	Host string
}

// Moves lists the moves that have begun and not ended.
func (c *Core) Moves() (moves []Moving) {
	for _, name := range slices.Sorted(maps.Keys(c.services)) {
		for _, m := range c.services[name].inOrder() {
			if m.Move != nil {
				moves = append(moves, Moving{m.Move.Move, m.Move.Host})
			}
		}
	}
	return moves
}

func (c *Core) movable(name string) (*member, error) {
	switch m := c.memberNamed(name); {
	case m == nil:
		return nil, c.unknown("member", name)
	case m.service.Restored:
		return nil, errRestored(m.service)
	case !m.wanted():
		return nil, fmt.Errorf("%s is being removed", name)
	case m.Move != nil:
		return nil, fmt.Errorf("%s is being moved already, by job %.8s on %s", name, m.Move.Order.ID, m.Move.Host)
	case !c.tidy(m):
		return nil, fmt.Errorf("%s cannot be moved yet: %s", name, c.volumeWork(m))
	default:
		return m, nil
	}
}

// Places says of each host whether a member could run there.
func (c *Core) Places(query schedulerapi.PlacesQuery) (schedulerapi.Places, error) {
	m, err := c.movable(query.Member)
	if err != nil {
		return nil, err
	}
	planned := map[string]string{}
	for _, move := range c.Moves() {
		planned[move.Member] = move.To
	}
	maps.Copy(planned, query.Planned)
	places := schedulerapi.Places{}
	for agent, host := range c.hosts {
		places[agent] = c.placeOn(host, m, planned)
	}
	return places, nil
}

func (c *Core) placeOn(host *cluster.Host, m *member, planned map[string]string) (place schedulerapi.Place) {
	agent := host.ID.GetValue()
	if agent == m.countedOn {
		return place
	}
	free := newStock(c.Owner, host.Total)
	free.remove(host.Allocated)
	place.Peers = m.service.onAgent[agent]
	for _, name := range slices.Sorted(maps.Keys(planned)) {
		if other := c.memberNamed(name); other != nil && planned[name] == agent && other.countedOn != agent {
			if _, free, _ = free.take(c.demandOf(other), c.portsToAvoid()); other.service == m.service {
				place.Peers++
			}
		}
	}
	switch _, _, short := free.take(c.demandOf(m), c.portsToAvoid()); {
	case !c.admits(m.service.shape.Placement, host):
		place.Obstacle = fmt.Sprintf("%s does not match the placement of %s, %s", host.Name, m.name, m.service.shape.Placement)
	case m.service.shape.PerHost > 0 && place.Peers >= m.service.shape.PerHost:
		place.Obstacle = fmt.Sprintf("%s would have more members of %s than its count_per_host allows", host.Name, m.service.shape.Name)
	case short != nil:
		place.Obstacle = fmt.Sprintf("%s does not have %s for %s", host.Name, short, m.name)
	}
	return place
}

// BeginMove records a move, unless it has been recorded.
func (c *Core) BeginMove(move schedulerapi.Move) (Moving, error) {
	if m := c.movingMember(move); m != nil {
		return Moving{m.Move.Move, m.Move.Host}, nil
	}
	places, err := c.Places(schedulerapi.PlacesQuery{Member: move.Member})
	if err != nil {
		return Moving{}, err
	}
	m := c.memberNamed(move.Member)
	switch place, known := places[move.To]; {
	case !known || c.hosts[move.From] == nil:
		return Moving{}, fmt.Errorf("the master no longer has the agent %s or %s", move.From, move.To)
	case place.Obstacle != "":
		return Moving{}, errors.New(place.Obstacle)
	}
	// One that is merely starting is waited for, when the time comes.
	for _, other := range m.service.inOrder() {
		if other != m && other.wanted() && m.up() && other.Move == nil && (other.Stopped || other.crashLooping() ||
			other.Task != nil && other.Task.outOfReach()) {
			return Moving{}, fmt.Errorf("%s is down, and a move would take %s down too; to move it all the same, first run: stowage stop %[2]s",
				other.name, m.name)
		}
	}
	m.Move = &moveRecord{Move: move, Host: c.hostName(move.From)}
	c.saveMember(m)
	c.report("moving the volumes of %s to %s", m.name, c.hostName(move.To))
	return Moving{move, m.Move.Host}, nil
}

func (c *Core) movingMember(move schedulerapi.Move) *member {
	if m := c.memberNamed(move.Member); m != nil && m.Move != nil && m.Move.Order.ID == move.Order.ID {
		return m
	}
	return nil
}

// Pause stops a member for its move, once all others of its set are steady. It reports whether the member has no task.
func (c *Core) Pause(move schedulerapi.Move) (idle bool) {
	m := c.movingMember(move)
	if m == nil {
		// It has been scaled away or removed, which it is only once it has stopped.
		return c.memberNamed(move.Member) == nil
	}
	if !m.Stopped {
		if m.Move.delay = c.whyNotPause(m); m.Move.delay != "" {
			return false
		}
		m.Stopped, m.Move.Paused = true, true
		c.saveMember(m)
		if c.refile(m); m.Task != nil {
			c.stop(m, "its volumes are being moved")
		}
	}
	return m.Task == nil
}

func (c *Core) whyNotPause(m *member) string {
	switch {
	case !c.connected || !c.surveyed:
		return "the scheduler is out of touch with the master"
	case m.service.Restored:
		return restoredNote
	case m.down(c.Now()):
		return ""
	}
	for _, other := range m.service.inOrder() {
		if other != m && other.wanted() && (other.Stopped || !other.steady(c.Now())) {
			return other.name + " is not ready"
		}
	}
	return ""
}

// Unpause lets a member start on whichever volumes have its names. With ended, the move is forgotten.
func (c *Core) Unpause(move schedulerapi.Move, ended bool) {
	m := c.movingMember(move)
	if m == nil || !m.Move.Paused && !ended {
		return
	}
	if m.Move.Paused {
		m.Stopped, m.Move.Paused = false, false
	}
	if ended {
		m.Move = nil
	}
	c.saveMember(m)
	c.refile(m)
	c.hurry()
}

func (s *service) hasVolumes() bool { return len(s.Spec.Volumes(0)) > 0 }

func (m *member) pausedToMove() bool { return m.Move != nil && m.Move.Paused }

// describeMove amends the description of a member that has a move.
func (m *member) describeMove(described *schedulerapi.Member) {
	switch to := m.Move.Order.Target.Host; {
	case m.Move.Paused:
		described.Settled, described.Trouble, described.Reason = false, "", "it starts again once its volumes have moved to "+to
	case m.Move.delay != "" && !m.Stopped:
		described.Reason = fmt.Sprintf("its move to %s waits, because %s", to, m.Move.delay)
	}
}

// movedTo reports whether a later namesake is the copy that a move has made of a claim's volume.
func (c *Core) movedTo(claim *claim, disk *mesos.Resource) bool {
	return claim.Made && claim.VolumeID != "" &&
		(naming.MovedFrom(disk) == claim.VolumeID || naming.HoldOf(c.copyOf(claim)).Reason == naming.Move)
}
