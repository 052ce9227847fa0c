package status

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/agentpb"
)

const hostLimit = 10 * time.Second

// examination gathers the findings of one host.
type examination struct {
	Survey
	cluster  *cluster.Cluster
	findings []Finding
}

func (e *examination) report(check string, level Level, message, remedy string) *Finding {
	return add(&e.findings, Finding{Host: e.Host.Name, Check: check, Level: level, Message: message, Remedy: remedy})
}

// otherwise reports that all is well, unless the check has found something.
func (e *examination) otherwise(check, message string) {
	if !slices.ContainsFunc(e.findings, func(f Finding) bool { return f.Check == check }) {
		e.report(check, OK, message, "")
	}
}

// Diagnose makes every check of stowage doctor, on the named host or on all hosts.
func Diagnose(ctx context.Context, c *cluster.Cluster, host string) []Finding {
	surveys, err := TakeNamed(ctx, c, host, c.NamedAdmin())
	findings := []Finding{{Check: "master", Level: OK, Message: c.Master.URL() + " answers"}}
	if err != nil {
		findings[0].Level, findings[0].Message = Error, err.Error()
		findings[0].Remedy = "check --master, --host and the credentials; with --admin, one host can be checked without the master"
	}
	if err == nil || len(surveys) > 0 {
		findings = append(findings, Examine(ctx, c, surveys)...)
	}
	if err == nil {
		findings = append(findings, ExamineServices(ctx, c, surveys, host != "")...)
		findings = append(findings, ExamineBackups(ctx, c, host)...)
	}
	if err == nil && host == "" {
		findings = append(findings, examineSchedulersCertificate(ctx, c)...)
	}
	return findings
}

// Examine runs every check on the surveyed hosts.
func Examine(ctx context.Context, c *cluster.Cluster, surveys []Survey) []Finding {
	byHost := map[*cluster.Host]Survey{}
	var hosts []*cluster.Host
	for _, s := range surveys {
		if !s.Bare() {
			byHost[s.Host], hosts = s, append(hosts, s.Host)
		}
	}
	if len(hosts) == 0 {
		return []Finding{noProviders}
	}
	var findings []Finding
	// The check of the master reports an error here.
	if all, err := c.Hosts(ctx); err == nil {
		absences, err := c.Unreachable(ctx, all)
		findings = judgeUnreachable(c, absences, err)
	}
	for _, answer := range cluster.Each(hosts, func(host *cluster.Host) ([]Finding, error) {
		return judgeHost(byHost[host], inspect(ctx, c, byHost[host])), nil
	}) {
		findings = append(findings, answer.Value...)
	}
	if hosts = slices.DeleteFunc(hosts, func(h *cluster.Host) bool { return len(h.Providers) == 0 }); len(hosts) > 0 {
		findings = append(findings, examineVolumes(ctx, c, hosts)...)
	}
	return findings
}

var noProviders = Finding{
	Check:   "providers",
	Level:   Error,
	Message: "no host has a provider",
	Remedy:  "start stowage serve beside an agent; if it runs, pass its admin address with --admin to learn why it has not subscribed",
	Command: "sudo stowage init",
}

// inspection is the outcome of those checks of a host that take calls of their own.
type inspection struct {
	agentErr error
	findings []Finding
}

func inspect(ctx context.Context, c *cluster.Cluster, s Survey) (result inspection) {
	ctx, cancel := context.WithTimeout(ctx, hostLimit)
	defer cancel()
	if !s.Unlisted && s.Host.Connected {
		agent, err := c.Agent(s.Host)
		if result.agentErr = err; err == nil {
			result.agentErr = agent.Call(ctx, &agentpb.Call{Type: agentpb.Call_GET_HEALTH.Enum()}, nil)
		}
	}
	e := &examination{Survey: s, cluster: c}
	if s.NodeErr == nil {
		e.profiles(ctx)
		e.mounts(ctx)
	}
	result.findings = slices.Concat(e.findings, examineServer(ctx, s.Host.Name, "the host's certificate", s.Node.Client, s.NodeErr))
	return result
}

func judgeHost(s Survey, inspected inspection) []Finding {
	e := &examination{Survey: s}
	e.agent(inspected.agentErr)
	e.providers()
	e.node()
	return append(e.findings, inspected.findings...)
}

func (e *examination) agent(unreached error) {
	const check = "agent"
	if e.Unlisted {
		e.report(check, Error, "the master lists no agent for this admin API, or could not be asked",
			"check that the agent runs and has registered with this master, and the --agent of stowage serve")
		return
	}
	if !e.Host.Connected {
		e.report(check, Error, "the agent is not connected to the master",
			"start the agent, or mend the network between it and the master")
		return
	}
	if e.Host.Drained {
		e.report(check, Warning, "the host is drained, so nothing on it is offered", "stowage resume "+e.Host.Name).
			run("stowage", "resume", e.Host.Name)
	}
	if disk := lostTrackOf(e.Host); disk != nil {
		e.report(
			check,
			Error,
			"the master's records disagree about "+disk.Describe()+": a framework was removed while its operation on that was pending",
			fmt.Sprintf("once the operation has ended: stowage drain %s, stop stowage serve, start it, stowage resume %[1]s",
				e.Host.Name),
		)
	}
	if unreached != nil {
		e.report(check, Warning, "the agent cannot be reached from here: "+unreached.Error(),
			"open the agent's port to this machine; run and logs read a task's output through it")
	}
	e.otherwise(check, "connected to the master, and reachable")
}

// lostTrackOf returns a resource that the master counts for a provider but not for its agent, or nil.
func lostTrackOf(host *cluster.Host) *mesos.Resource {
	var total mesos.ResourceSet
	total.Add(host.Total...)
	for _, d := range cluster.Disks([]*cluster.Host{host}) {
		if total.Subtract(d.Resource) != nil {
			return d.Resource
		}
	}
	return nil
}

const readTheLog = "read the log of stowage serve on the host (journalctl -u stowage)"

var showTheLog = []string{"sudo", "journalctl", "-u", "stowage"}

func (e *examination) providers() {
	const check = "providers"
	for _, p := range e.Providers() {
		subject := ""
		if p.Name != "" {
			subject = p.Name + ": "
		}
		switch {
		case slices.Contains(e.Node.Greeting.Problems, p.Reason):
		case p.Plugin != nil && repeats(p.Reason, *p.Plugin):
			e.report(check, Error, subject+"it waits for its plugin", "mend the plugin first")
		case p.State == Unknown:
			e.report(check, Warning, subject+p.Reason,
				"open the host's admin port to this machine, or run this on the host; if it does not answer there either, "+readTheLog)
		case !p.Ready && e.NodeErr != nil:
			e.report(check, Error, subject+p.Reason,
				"start stowage serve on the host (systemctl start stowage); if it runs, "+readTheLog).
				run("sudo", "systemctl", "start", "stowage")
		case !p.Ready:
			e.report(check, Error, subject+p.Reason, readTheLog).run(showTheLog...)
		case p.Plugin == nil:
			e.report(check, OK, subject+"subscribed", "")
		default:
			e.report(check, OK, subject+"ready", "")
		}
	}
	for _, p := range e.Node.Greeting.Providers {
		for _, warning := range p.Warnings {
			if !repeats(warning, p.Plugin) {
				e.report(check, Warning, p.Name+": "+warning, "see stowage operation ls --failed, and "+readTheLog).
					run("stowage", "operation", "ls", "--failed", "--host", e.Host.Name)
			}
		}
	}
	if worker := e.Node.Greeting.Worker; worker.Crashes > 0 && !worker.CrashLoop {
		e.report(
			check,
			Warning,
			fmt.Sprintf("the providers' process was restarted after %d crashes; the last: %s",
				worker.Crashes, worker.LastExit),
			readTheLog,
		).run(showTheLog...)
	}
}

// repeats reports whether a message only quotes why the plugin is not ready, which has its own finding.
func repeats(message string, plugin node.Plugin) bool {
	return !plugin.Ready && plugin.Reason != "" && strings.Contains(message, plugin.Reason)
}

// judgeUnreachable reports the agents that the master no longer lists, since they keep new names from being given out.
func judgeUnreachable(c *cluster.Cluster, absences []cluster.Absence, err error) (findings []Finding) {
	const check = "agent"
	if err != nil {
		return []Finding{
			{
				Check:   check,
				Level:   Warning,
				Message: err.Error(),
				Remedy:  "let this principal read the master's metrics and registry; until then a new name needs --force",
			},
		}
	}
	for _, absence := range absences {
		findings = append(findings, Finding{
			Check: check, Level: Warning, Message: absence.String() + ", and may have volumes, so a new name needs --force",
			Remedy: "bring it back; if it is gone for good, or has a new ID: " + c.MarkGoneCommand(absence.AgentID),
		})
	}
	return findings
}

// node runs the checks that need the admin API.
func (e *examination) node() {
	switch {
	case e.NodeErr == nil:
		e.plugins()
		e.problems()
	case cluster.Denied(e.NodeErr):
		e.report("admin",
			Skipped, "plugins, profiles and mounts were not checked: "+e.NodeErr.Error(),
			"run this as the user of stowage serve, or pass --admin-token-file or --admin-cert-file")
	case errors.Is(e.NodeErr, cluster.ErrAdminElsewhere):
		e.report("admin",
			Skipped, "plugins, profiles and mounts were not checked: the admin API is a socket on that host",
			"run stowage doctor there, or give stowage serve a TCP address with --listen")
	default:
		e.report("admin",
			Skipped, "plugins, profiles and mounts were not checked: "+e.NodeErr.Error(),
			"start stowage serve on the host, or name its admin API with --admin")
	}
}

func (e *examination) plugins() {
	for _, p := range e.Node.Greeting.Providers {
		subject := fmt.Sprintf("%s: %s", p.Name, strings.TrimSpace(p.Plugin.Type+" "+p.Plugin.Version))
		switch {
		case p.Plugin.Ready:
			e.report("plugins", OK, subject+" answers", "")
		case p.Plugin.Unasked:
			e.report("plugins", Skipped, subject+": "+p.Plugin.Reason, "mend the provider first")
		default:
			e.report("plugins",
				Error, subject+": "+cmp.Or(p.Plugin.Reason, "it is not ready"),
				"do what the plugin asks, such as mounting a missing pool's disk; if it does not answer, check the plugin's command or endpoint in the provider's config, and read stderr in its container's sandbox")
		}
	}
}

var remedies = map[node.Topic]string{
	node.TopicConfigs:  "mend the file, and try it with stowage check FILE",
	node.TopicProfiles: "mend the document that --profiles names, and try it with stowage check FILE; the last good one stays in force",
	node.TopicDevices:  "see stowage device ls; bring a missing device back, or give up its volumes with stowage device release --force",
	node.TopicSpace:    "free space on that disk; stowage volume rm --purge works even while it is full",
}

func (e *examination) problems() {
	for _, problem := range e.Node.Greeting.Problems {
		topic := e.Node.Greeting.Topics[problem]
		finding := e.report(cmp.Or(string(topic), "host"), Error, problem, cmp.Or(remedies[topic], readTheLog))
		if topic == node.TopicDevices {
			finding.run("stowage", "device", "ls", "--host", e.Host.Name)
		}
	}
}

func (e *examination) profiles(ctx context.Context) {
	const check = "profiles"
	profiles, err := e.Node.Profiles(ctx)
	if err != nil {
		e.report(check, Skipped, err.Error(), readTheLog)
		return
	}
	selected := map[string]bool{}
	for _, profile := range profiles {
		for _, name := range profile.Providers {
			selected[name] = true
		}
	}
	for _, p := range e.Node.Greeting.Providers {
		if !selected[p.Name] && !selected[p.Type+"."+p.Name] {
			e.report(
				check,
				Warning,
				"no profile selects "+p.Name+", so it has no pool",
				fmt.Sprintf("add a profile whose csi_plugin_type_selector is %s to the document that --profiles names",
					p.Plugin.Type),
			)
		}
	}
	e.otherwise(check, fmt.Sprintf("%d in force", len(profiles)))
}
