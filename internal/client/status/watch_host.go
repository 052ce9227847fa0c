package status

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/api/node/deviceapi"
	"github.com/stowage/stowage/internal/client/backups"
	"github.com/stowage/stowage/internal/client/cluster"
)

// hostReadings are apart, so that a slow question does not hide that the host has fallen silent.
type hostReadings struct {
	survey   reading[Survey]
	contents reading[Contents]
	slow     reading[slowAnswers]
}

type slowAnswers struct {
	Equipment
	inspected inspection
	examined  backups.Site
}

// memory is what the master forgets of a host that is away.
type memory struct {
	host      *cluster.Host
	admin     string
	volumes   []cluster.Volume
	equipment Equipment
}

// premiseOf changes when the outcome of the slow checks is likely to.
func premiseOf(s Survey) string {
	return fmt.Sprint(s.Host.Connected, s.NodeErr == nil, s.Node.Greeting.Worker.PID, len(s.Node.Greeting.Problems))
}

// refresh asks the host. formerAdmin is where it last answered.
func (h *hostReadings) refresh(ctx context.Context, c *cluster.Cluster, host *cluster.Host, formerAdmin string) {
	h.survey.refresh("", 0, func() Survey { return surveyAgain(ctx, c, host, formerAdmin) })
	s, known, _ := h.survey.latest("")
	if s.Host = host; !known || s.Bare() {
		return
	}
	var asking sync.WaitGroup
	defer asking.Wait()
	asking.Go(func() { h.slow.refresh(premiseOf(s), slowRest, func() slowAnswers { return askSlow(ctx, c, s) }) })
	if s.NodeErr == nil {
		h.contents.refresh("", 0, func() Contents { return askContents(ctx, s.Node) })
	}
}

// surveyAgain tries the former address if the master has none, since it drops that with a provider that is down.
func surveyAgain(ctx context.Context, c *cluster.Cluster, host *cluster.Host, formerAdmin string) Survey {
	s := Take(ctx, c, []*cluster.Host{host})[0]
	if !s.Bare() || formerAdmin == "" {
		return s
	}
	ctx, cancel := context.WithTimeout(ctx, hostLimit)
	defer cancel()
	former := TakeAt(ctx, c, formerAdmin)
	if id := former.Node.Greeting.AgentID; id == "" || id == host.ID.GetValue() {
		s.Node, s.NodeErr = former.Node, former.NodeErr
	}
	return s
}

func askContents(ctx context.Context, api cluster.Node) (c Contents) {
	ctx, cancel := context.WithTimeout(ctx, hostLimit)
	defer cancel()
	var detailsErr, jobsErr, snapshotsErr error
	c.details, detailsErr = api.Details(ctx)
	c.Jobs, jobsErr = api.Jobs(ctx)
	c.Snapshots, snapshotsErr = api.Snapshots(ctx)
	c.SnapshotsKnown = snapshotsErr == nil
	c.site, c.siteErr = backups.Visit(ctx, api.Client, false)
	c.ContentsErr = cmp.Or(unexplained(detailsErr), unexplained(jobsErr), unexplained(snapshotsErr))
	return c
}

// unexplained drops the errors of a release without the route, and of a provider that has a finding for being down.
func unexplained(err error) error {
	if refusal, ok := errors.AsType[*node.StatusError](err); ok &&
		(refusal.Code == http.StatusNotFound || refusal.Code == http.StatusServiceUnavailable) {
		return nil
	}
	return err
}

func askSlow(ctx context.Context, c *cluster.Cluster, s Survey) (answers slowAnswers) {
	answers.inspected = inspect(ctx, c, s)
	if s.NodeErr == nil {
		ctx, cancel := context.WithTimeout(ctx, hostLimit)
		defer cancel()
		// Without these the picture has less detail, and the other checks report a host that fails.
		answers.Profiles, _ = s.Node.Profiles(ctx)
		_ = s.Node.Get(ctx, deviceapi.DevicesRoute, &answers.Devices)
		answers.examined, _ = backups.Visit(ctx, s.Node.Client, true)
	}
	return answers
}

// report is made of the answers that are in. It does not wait.
func (h *hostReadings) report(host *cluster.Host) Report {
	s, known, awaited := h.survey.latest("")
	if awaited > silence && s.NodeErr == nil {
		s, known = Survey{NodeErr: errSilent}, true
	}
	s.Host = host
	r := Report{Survey: s, Awaited: !known && host.Connected}
	if !known {
		r.NodeErr = errSilent
		return r
	}
	slow, _, _ := h.slow.latest(premiseOf(s))
	r.Equipment, r.inspected = slow.Equipment, slow.inspected
	if s.NodeErr != nil {
		return r
	}
	r.Contents, known, awaited = h.contents.latest("")
	if !known && awaited > silence {
		r.ContentsErr = errSilent
	}
	r.Awaited = !known && awaited <= silence && host.Connected
	r.site.Policies = slices.Clone(r.site.Policies)
	for i, policy := range r.site.Policies {
		if examined := slow.examined.Of(policy.Key()); examined.Updated.Equal(policy.Updated) {
			r.site.Policies[i].Problem = examined.Problem
		}
	}
	return r
}

// recall returns those of the remembered volumes that are out of sight, and not gone, and remembers the rest anew.
func (m *memory) recall(r Report, listed []cluster.Volume) (missing []cluster.Volume) {
	if m.host = r.Host; r.NodeErr == nil {
		m.admin = r.Node.Address()
	}
	m.equipment = r.Equipment
	seen := map[string]bool{}
	for _, p := range r.Host.Providers {
		seen[p.Info.GetName()] = len(p.Resources) > 0
	}
	for _, v := range m.volumes {
		configured := slices.ContainsFunc(r.Node.Greeting.Providers, func(p node.Provider) bool {
			return p.Name == v.Provider && (!p.Ready || p.Volumes > 0)
		})
		if !seen[v.Provider] && (configured || r.NodeErr != nil || len(r.Node.Greeting.Providers) == 0) {
			v.Host, v.State, v.Health, v.Task = r.Host.Name, OutOfReach, "", ""
			v.Used, v.Available, v.InodesUsed, v.InodesFree = nil, nil, nil, nil
			missing = append(missing, v)
		}
	}
	m.volumes = slices.Concat(listed, missing)
	return missing
}
