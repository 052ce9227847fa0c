package status

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/internal/client/cluster"
)

const (
	// roundPace is the shortest time from the start of one round of questions to the next.
	roundPace = time.Second
	// roundPatience is how long a picture waits for the hosts and the scheduler. Later answers go into the next.
	roundPatience = 600 * time.Millisecond
	// silence is a little more than a host takes to find that its plugin hangs.
	silence = 2300 * time.Millisecond
	// slowRest is for checks that cost much, and whose outcome seldom changes.
	slowRest = 10 * time.Second
	// unwatchedAfter is how long rounds go on after the last request for a picture.
	unwatchedAfter = 10 * time.Second
	masterLimit    = 30 * time.Second
)

var (
	errSilent   = errors.New("it has fallen silent")
	errVanished = errors.New("it ran here earlier, and has left no address")
)

// Watcher keeps a picture current for any number of readers, at the cost of one. While nobody reads, it asks nothing.
type Watcher struct {
	cluster *cluster.Cluster
	wake    chan struct{}

	mu     sync.Mutex
	view   View
	wanted time.Time
	// woken is closed once there is a view from after the last idle time.
	woken chan struct{}

	// Only Run uses these. The maps are by agent ID.
	readings *readings
	memories map[string]*memory
}

// View is the latest picture, and what has come of trying for a newer one.
type View struct {
	// Picture is nil until the master has answered once.
	Picture *Picture
	// Err is why the last round gave no picture.
	Err error
	// Due is when a picture with the master's next answer should have come.
	Due time.Time
}

// Stale reports whether the picture may no longer be true.
func (v View) Stale() bool { return v.Err != nil || time.Since(v.Due) > silence }

type readings struct {
	hosts       map[string]*hostReadings
	schedule    reading[Schedule]
	events      reading[[]schedulerapi.Event]
	certificate reading[[]Finding]
	unreachable reading[cluster.Answer[[]cluster.Absence]]
}

// NewWatcher returns a watcher that is ready to Run.
func NewWatcher(c *cluster.Cluster) *Watcher {
	return &Watcher{cluster: c, wake: make(chan struct{}, 1), woken: make(chan struct{}), memories: map[string]*memory{}}
}

// Latest returns the view at once. Only after an idle time does it wait a little, for a new picture.
func (w *Watcher) Latest(ctx context.Context) View {
	w.mu.Lock()
	w.wanted = time.Now()
	woken := w.woken
	w.mu.Unlock()
	select {
	case w.wake <- struct{}{}:
	default:
	}
	select {
	case <-woken:
	case <-ctx.Done():
	case <-time.After(silence):
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.view
}

// Run takes pictures while they are wanted, until ctx ends.
func (w *Watcher) Run(ctx context.Context) {
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-w.wake:
			w.watch(ctx)
		}
	}
}

// watch has a round for each answer of the master, and more between those of a slow one.
func (w *Watcher) watch(ctx context.Context) {
	if !w.stillWanted() {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	answers := make(chan masterAnswer)
	go w.followMaster(ctx, answers)
	// Answers from before an idle time must not pass for new ones.
	w.readings = &readings{hosts: map[string]*hostReadings{}}
	var master masterAnswer
	var nextRound <-chan time.Time
	for first := true; w.stillWanted(); first = false {
		select {
		case master = <-answers:
		case <-nextRound:
		case <-ctx.Done():
			return
		}
		// The margin lets a quick master's next answer come first.
		nextRound = time.After(roundPace + roundPace/5)
		began, view := time.Now(), View{Err: master.err, Due: master.nextDue}
		if first || !view.Stale() {
			view.Picture = w.round(ctx, master)
			view.Due = view.Due.Add(time.Since(began))
		}
		w.mu.Lock()
		view.Picture = cmp.Or(view.Picture, w.view.Picture)
		if w.view = view; first {
			close(w.woken)
		}
		w.mu.Unlock()
	}
}

type masterAnswer struct {
	hosts   []*cluster.Host
	work    cluster.Work
	err     error
	nextDue time.Time
}

// followMaster asks a master less often the longer it takes to answer.
func (w *Watcher) followMaster(ctx context.Context, answers chan<- masterAnswer) {
	for {
		var answer masterAnswer
		began := time.Now()
		limited, cancel := context.WithTimeout(ctx, masterLimit)
		if answer.hosts, answer.err = w.cluster.Hosts(limited); answer.err == nil {
			answer.work, answer.err = w.cluster.Work(limited)
		}
		cancel()
		took, next := time.Since(began), began.Add(roundPace)
		if answer.err == nil {
			next = began.Add(min(max(roundPace, (1+restFactor)*took), masterLimit))
		}
		answer.nextDue = next.Add(took)
		select {
		case answers <- answer:
		case <-ctx.Done():
		}
		if backoff.Sleep(ctx, time.Until(next)) != nil {
			return
		}
	}
}

func (w *Watcher) stillWanted() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if time.Since(w.wanted) < unwatchedAfter {
		return true
	}
	select {
	case <-w.woken:
		w.woken = make(chan struct{})
	default:
	}
	return false
}

// round returns nil if the master has failed.
func (w *Watcher) round(ctx context.Context, master masterAnswer) *Picture {
	if master.err != nil {
		return nil
	}
	select {
	case <-w.askAll(ctx, master.hosts):
	case <-time.After(roundPatience):
	}
	return w.compose(master.hosts, master.work)
}

// askAll returns a channel that is closed once all who were asked have answered.
func (w *Watcher) askAll(ctx context.Context, hosts []*cluster.Host) <-chan struct{} {
	c, r := w.cluster, w.readings
	var asking sync.WaitGroup
	current := map[string]*hostReadings{}
	for _, host := range hosts {
		id, formerAdmin := host.ID.GetValue(), ""
		if m := w.memories[id]; m != nil {
			formerAdmin = m.admin
		}
		h := cmp.Or(r.hosts[id], &hostReadings{})
		current[id] = h
		asking.Go(func() { h.refresh(ctx, c, host, formerAdmin) })
	}
	r.hosts = current
	asking.Go(func() {
		r.schedule.refresh("", 0, func() Schedule { return readSchedule(ctx, c) })
		if s, known, _ := r.schedule.latest(""); known && s.Err == nil {
			r.events.refresh("", 0, func() []schedulerapi.Event {
				ctx, cancel := context.WithTimeout(ctx, hostLimit)
				defer cancel()
				events, _ := s.Client.Events(ctx, schedulerapi.EventFilter{}) // An older scheduler has none.
				return events
			})
		}
	})
	asking.Go(func() {
		r.certificate.refresh("", slowRest, func() []Finding { return examineSchedulersCertificate(ctx, c) })
	})
	asking.Go(func() {
		r.unreachable.refresh(agentsOf(hosts), slowRest, func() (answer cluster.Answer[[]cluster.Absence]) {
			ctx, cancel := context.WithTimeout(ctx, masterLimit)
			defer cancel()
			answer.Value, answer.Err = c.Unreachable(ctx, hosts)
			return answer
		})
	})
	done := make(chan struct{})
	go func() {
		asking.Wait()
		close(done)
	}()
	return done
}

func agentsOf(hosts []*cluster.Host) string {
	var ids []string
	for _, host := range hosts {
		ids = append(ids, host.ID.GetValue())
	}
	return fmt.Sprint(ids)
}

func (w *Watcher) compose(hosts []*cluster.Host, work cluster.Work) *Picture {
	p, r := &Picture{Taken: time.Now()}, w.readings
	for _, host := range hosts {
		report := r.hosts[host.ID.GetValue()].report(host)
		m := w.memories[host.ID.GetValue()]
		if m != nil && report.Bare() {
			report.NodeErr = errVanished
		}
		if m != nil && report.Profiles == nil {
			report.Equipment = m.equipment
		}
		if report.Awaited {
			p.Awaited = append(p.Awaited, host.Name)
		}
		if !report.Bare() && (!report.Awaited || len(host.Providers) > 0 || m != nil) {
			p.Hosts = append(p.Hosts, report)
		}
	}
	w.addLost(p, hosts)

	schedule, known, awaited := r.schedule.latest("")
	switch p.Schedule = schedule; {
	case awaited > 2*silence && schedule.Err == nil:
		p.Schedule = Schedule{Client: schedule.Client, Err: errSilent}
	case !known:
		p.Awaited = append(p.Awaited, "the scheduler")
	}
	p.Events, _, _ = r.events.latest("")
	p.describe(work)
	p.judge(w.cluster, work)
	certificate, _, _ := r.certificate.latest("")
	p.Findings = append(p.Findings, certificate...)
	w.addMissing(p)
	return p
}

// addLost keeps a host in the picture while the master counts it as unreachable, and forgets it after that.
func (w *Watcher) addLost(p *Picture, listed []*cluster.Host) {
	answer, known, _ := w.readings.unreachable.latest(agentsOf(listed))
	absences := slices.DeleteFunc(slices.Clone(answer.Value), func(a cluster.Absence) bool { return a.AgentID == "" })
	for id, m := range w.memories {
		i := slices.IndexFunc(absences, func(a cluster.Absence) bool { return a.AgentID == id })
		switch {
		case w.readings.hosts[id] != nil:
		case known && answer.Err == nil && i < 0, slices.ContainsFunc(listed, func(h *cluster.Host) bool { return h.Name == m.host.Name }):
			delete(w.memories, id)
		default:
			if i >= 0 {
				absences[i].Host = m.host.Name
			} else {
				absences = append(absences, cluster.Absence{Host: m.host.Name, AgentID: id, Reason: "is no longer listed"})
			}
			host := &cluster.Host{ID: m.host.ID, Name: m.host.Name, Info: m.host.Info}
			p.Hosts = append(p.Hosts, Report{Survey: Survey{Host: host, NodeErr: errSilent}, Lost: true, Equipment: m.equipment})
		}
	}
	slices.SortFunc(p.Hosts, func(a, b Report) int { return cmp.Compare(a.Host.Name, b.Host.Name) })
	slices.SortFunc(absences, func(a, b cluster.Absence) int { return cmp.Compare(a.AgentID, b.AgentID) })
	if answer.Err != nil {
		p.Findings = judgeUnreachable(w.cluster, nil, answer.Err)
	}
	for i, finding := range judgeUnreachable(w.cluster, absences, nil) {
		// Doctor cannot know whether such an agent had volumes.
		if m := w.memories[absences[i].AgentID]; m != nil {
			finding.Host, finding.Level = m.host.Name, Error
		}
		p.Findings = append(p.Findings, finding)
	}
}

// addMissing comes after the judging, since nothing new is known of these volumes.
func (w *Watcher) addMissing(p *Picture) {
	listed := map[string][]cluster.Volume{}
	for _, v := range p.Volumes {
		listed[v.AgentID] = append(listed[v.AgentID], v)
	}
	for _, r := range p.Hosts {
		id := r.Host.ID.GetValue()
		w.memories[id] = cmp.Or(w.memories[id], &memory{})
		p.Volumes = append(p.Volumes, w.memories[id].recall(r, listed[id])...)
	}
}
