package status

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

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
	// Due is when the next picture should have come.
	Due time.Time
}

// Stale reports whether the picture may no longer be true.
func (v View) Stale() bool { return v.Err != nil || time.Since(v.Due) > silence }

type readings struct {
	hosts       map[string]*hostReadings
	schedule    reading[Schedule]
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
	for {
		select {
		case <-ctx.Done():
			return
		case <-w.wake:
			w.watch(ctx)
		}
	}
}

func (w *Watcher) watch(ctx context.Context) {
	// Answers from before an idle time must not pass for new ones.
	w.readings = &readings{hosts: map[string]*hostReadings{}}
	for first := true; w.stillWanted(); first = false {
		began := time.Now()
		picture, masterTook, err := w.round(ctx)
		// A master that is slow to answer is asked less often.
		next := began.Add(roundPace)
		if err == nil {
			next = began.Add(max(roundPace, (1+restFactor)*masterTook))
		}
		w.mu.Lock()
		w.view = View{Picture: cmp.Or(picture, w.view.Picture), Err: err, Due: next.Add(time.Since(began))}
		if first {
			close(w.woken)
		}
		w.mu.Unlock()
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

func (w *Watcher) round(ctx context.Context) (_ *Picture, masterTook time.Duration, _ error) {
	c, began := w.cluster, time.Now()
	limited, cancel := context.WithTimeout(ctx, masterLimit)
	defer cancel()
	hosts, err := c.Hosts(limited)
	if err != nil {
		return nil, 0, err
	}
	work, err := c.Work(limited)
	if err != nil {
		return nil, 0, err
	}
	masterTook = time.Since(began)
	select {
	case <-w.askAll(ctx, hosts):
	case <-time.After(roundPatience):
	}
	return w.compose(hosts, work), masterTook, nil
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
	asking.Go(func() { r.schedule.refresh("", 0, func() Schedule { return readSchedule(ctx, c) }) })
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
		if report.Bare() && w.memories[host.ID.GetValue()] != nil {
			report.NodeErr = errVanished
		}
		if report.Awaited {
			p.Awaited = append(p.Awaited, host.Name)
		}
		if !report.Bare() && (!report.Awaited || len(host.Providers) > 0 || w.memories[host.ID.GetValue()] != nil) {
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
			p.Hosts = append(p.Hosts, Report{Survey: Survey{Host: host, NodeErr: errSilent}, Lost: true})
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
