package status

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/api/node/backupapi"
	"github.com/stowage/stowage/internal/client/backups"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/internal/spec"
)

const backupsCheck = "backups"

// BackupPolicies describes a role's policies. What runs, for a policy, is the volumes whose backups are up to date.
func BackupPolicies(survey backups.Survey, role string) (services []Service) {
	for _, p := range survey.InForce(role) {
		service := Service{
			Name: p.Spec.Name, Kind: spec.KindBackupPolicy, Created: p.Created, Spec: p.Spec,
			Placement: strings.Join(p.Spec.Volumes, ","),
		}
		for _, site := range survey.Sites {
			for _, v := range site.Of(p.Key()).Volumes {
				if service.Size++; !v.Last.IsZero() && v.Failure == "" && !v.Overdue {
					service.Running++
				}
			}
		}
		services = append(services, service)
	}
	return services
}

// ExamineBackups checks the policies of every role, on the named host or for "" on all.
func ExamineBackups(ctx context.Context, c *cluster.Cluster, hostName string) []Finding {
	hosts, err := c.Hosts(ctx)
	if err != nil {
		// The check of the master reports that.
		return nil
	}
	host, _ := cluster.FindHost(hosts, hostName)
	return slices.DeleteFunc(judgeBackups(backups.Take(ctx, c, hosts, true)), func(f Finding) bool {
		return hostName != "" && (host == nil || f.Host != host.Name)
	})
}

func judgeBackups(survey backups.Survey) (findings []Finding) {
	for _, missed := range survey.Missed {
		if refusal, ok := errors.AsType[*node.StatusError](missed.Err); ok && refusal.Code == http.StatusInternalServerError {
			findings = append(findings,
				Finding{Host: missed.Host.Name, Check: backupsCheck, Level: Error, Message: refusal.Message, Remedy: readTheLog})
		}
	}
	for _, policy := range survey.Latest() {
		j := backupJudgement{policy: policy, title: "the backup policy " + policy.Spec.Name}
		if policy.Role != framework.DefaultRole {
			j.title += " of role " + policy.Role
		}
		j.judge(survey)
		findings = append(findings, j.findings...)
	}
	return findings
}

type backupJudgement struct {
	policy   backupapi.Policy
	title    string
	findings []Finding
}

func (j *backupJudgement) report(host *cluster.Host, level Level, remedy, format string, args ...any) *Finding {
	finding := Finding{Check: backupsCheck, Level: level, Message: fmt.Sprintf(format, args...), Remedy: remedy}
	if host != nil {
		finding.Host = host.Name
	}
	return add(&j.findings, finding)
}

// levelOn is Error for a host with volumes that then get no backup.
func (j *backupJudgement) levelOn(host *cluster.Host) Level {
	if slices.ContainsFunc(cluster.Disks([]*cluster.Host{host}), func(d cluster.Disk) bool { return backups.Covers(j.policy, d) }) {
		return Error
	}
	return Warning
}

func (j *backupJudgement) judge(survey backups.Survey) {
	volumes, repositories := 0, map[string]bool{}
	for _, site := range survey.Sites {
		switch status := site.Of(j.policy.Key()); {
		case j.policy.Removed && !status.Removed && !status.Updated.IsZero():
			j.report(site.Host, Warning, "stowage rm --kind BackupPolicy "+j.policy.Spec.Name, "%s was removed, but this host still has it", j.title)
		case j.policy.Removed:
		case !site.Has(j.policy):
			j.report(site.Host, j.levelOn(site.Host), "apply it again; a scheduler that has it and may administer the hosts does that by itself",
				"%s has not reached this host as it is now", j.title)
		default:
			j.judgeHost(site.Host, status)
			volumes, repositories[status.RepositoryID] = volumes+len(status.Volumes), true
		}
	}
	if j.policy.Removed {
		return
	}
	for _, missed := range survey.Missed {
		if errors.Is(missed.Err, backups.ErrOldHost) {
			j.report(missed.Host, j.levelOn(missed.Host), "upgrade Stowage there", "%s has not reached this host: %v", j.title, missed.Err)
		} else {
			j.report(missed.Host, Skipped, "run stowage doctor on the host", "%s was not checked: %v", j.title, missed.Err)
		}
	}
	if delete(repositories, ""); len(repositories) > 1 {
		j.report(nil, Warning, "mount one directory there on every host, or use a remote repository",
			"%s has another repository at %s on each of several hosts, so backups are lost with their host", j.title, j.policy.Spec.Repository)
	}
	if len(j.findings) == 0 {
		j.report(nil, OK, "", "%s: none failed or overdue, of %d volumes", j.policy.Spec.Name, volumes)
	}
}

func (j *backupJudgement) judgeHost(host *cluster.Host, status backupapi.Status) {
	if status.Problem != "" {
		j.report(host, j.levelOn(host), "mend that on the host", "%s cannot run: %s", j.title, status.Problem)
	}
	if status.VerifyFailure != "" {
		j.report(host, Error, "see restic's manual on repairing a repository, and then run stowage backup verify",
			"the repository of %s failed its last check: %s", j.title, status.VerifyFailure)
	}
	if status.PruneFailure != "" {
		j.report(host, Warning, "mend the cause; it is tried again each hour", "%s cannot prune: %s", j.title, status.PruneFailure)
	}
	for _, v := range status.Volumes {
		last := "it has none"
		if !v.Last.IsZero() {
			last = fmt.Sprintf("its last good one is %s old", time.Since(v.Last).Round(time.Second))
		}
		again := fmt.Sprintf("stowage backup create %s --policy %s", v.Name, j.policy.Spec.Name)
		var finding *Finding
		switch {
		case v.Failure != "":
			finding = j.report(host, Error, "mend the cause, and run "+again, "the backup of %s failed, and %s: %s", v.Name, last, v.Failure)
		case v.Overdue:
			finding = j.report(host, Error, "see stowage job ls, and if none is running, "+again,
				"the backup of %s is overdue by %s, and %s", v.Name, time.Since(v.Due).Round(time.Minute), last)
		default:
			continue
		}
		command := []string{"stowage", "backup", "create", v.Name, "--policy", j.policy.Spec.Name}
		if j.policy.Role != framework.DefaultRole {
			command = append(command, "--role", j.policy.Role)
		}
		finding.VolumeID = v.ID
		finding.run(command...)
	}
}
