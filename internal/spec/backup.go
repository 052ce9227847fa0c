package spec

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/robfig/cron/v3"

	"github.com/stowage/stowage/internal/base/document"
)

// KindBackupPolicy is the kind of a BackupPolicy.
const KindBackupPolicy = "BackupPolicy"

const (
	maxPatterns   = 1000
	maxPathBytes  = 4096
	maxKept       = 100_000
	longestFreeze = time.Hour
)

var (
	volumePattern = regexp.MustCompile(`^[A-Za-z0-9._*?\[\]^-]{1,200}$`)
	remoteKinds   = []string{"s3", "sftp", "rest", "b2", "azure", "gs", "swift", "rclone"}
	urlPassword   = regexp.MustCompile(`://[^/@]*:.*@`)
)

// BackupPolicy says which of a role's volumes are backed up, where to, when, and for how long.
type BackupPolicy struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
	// Volumes are names, which may have the wildcards of path.Match.
	Volumes    []string `json:"volumes"`
	Repository string   `json:"repository"`
	// PasswordFile and EnvFile are on each host.
	PasswordFile string `json:"passwordFile"`
	EnvFile      string `json:"envFile,omitempty"`
	// Schedule is empty for backups only on request.
	Schedule string `json:"schedule,omitempty"`
	Keep     Keep   `json:"keep,omitzero"`
	// MaxFreeze is how long writers may wait while a volume is copied. Zero leaves that to the plugin.
	MaxFreeze Duration `json:"maxFreeze,omitzero"`
}

// Keep says which backups of a volume stay: the last few, and the latest in each of the last few hours, days and so on
// that have one. The zero value keeps all.
type Keep struct {
	Last    int `json:"last,omitempty"`
	Hourly  int `json:"hourly,omitempty"`
	Daily   int `json:"daily,omitempty"`
	Weekly  int `json:"weekly,omitempty"`
	Monthly int `json:"monthly,omitempty"`
	Yearly  int `json:"yearly,omitempty"`
}

// DecodeBackupPolicy reads and checks a document of that kind.
func DecodeBackupPolicy(doc *document.Document) (BackupPolicy, error) {
	var policy BackupPolicy
	err := cmp.Or(doc.RefuseEmpty(), doc.DecodeStrict(&policy))
	if policy.Kind = KindBackupPolicy; err == nil {
		err = policy.Validate()
	}
	if err == nil && doc.Has("keep") && policy.Keep == (Keep{}) {
		err = Faultf("keep", "must keep something, such as {last: 3}: leave it out to keep every backup")
	}
	if fault, ok := errors.AsType[*Fault](err); ok {
		err = doc.Errorf(fault.Field, "%s", fault.Cause)
	}
	return policy, err
}

// Validate returns a *Fault for the first thing that is wrong with the spec.
func (p BackupPolicy) Validate() error {
	counts := []int{p.Keep.Last, p.Keep.Hourly, p.Keep.Daily, p.Keep.Weekly, p.Keep.Monthly, p.Keep.Yearly}
	switch {
	case p.Name == "":
		return Faultf("name", "is required")
	case !dnsLabel.MatchString(p.Name):
		return Faultf("name", "%.80q %s", p.Name, notALabel)
	case len(p.Volumes) == 0 || len(p.Volumes) > maxPatterns:
		return Faultf("volumes", `must list from 1 to %d names or patterns, such as ["data-db-*"]`, maxPatterns)
	case slices.Min(counts) < 0 || slices.Max(counts) > maxKept:
		return Faultf("keep", "each number must be from 0 to %d", maxKept)
	case p.MaxFreeze < 0 || time.Duration(p.MaxFreeze) > longestFreeze:
		return Faultf("maxFreeze", "must be from 0s to 1h")
	}
	for i, pattern := range p.Volumes {
		if _, err := path.Match(pattern, ""); err != nil || !volumePattern.MatchString(pattern) {
			return Faultf(fmt.Sprintf("volumes[%d]", i), "%.80q is not a volume's name, or one with *, ? or [0-9]", pattern)
		}
	}
	if err := cmp.Or(p.validateRepository(), validateHostPath("passwordFile", p.PasswordFile)); err != nil {
		return err
	}
	if err := validateHostPath("envFile", p.EnvFile); err != nil && p.EnvFile != "" {
		return err
	}
	if _, err := p.schedule(); err != nil && p.Schedule != "" {
		return Faultf("schedule", `%.80q is not a schedule like "0 3 * * *", @daily or "@every 6h": %.200v`, p.Schedule, err)
	}
	return nil
}

// validateRepository quotes nothing, since the text may hold a password.
func (p BackupPolicy) validateRepository() error {
	kind, rest, _ := strings.Cut(p.Repository, ":")
	switch {
	case p.InDirectory():
		return validateHostPath("repository", p.Repository)
	case !slices.Contains(remoteKinds, kind) || rest == "" || !fitForRestic(rest):
		return Faultf("repository", "must be an absolute path, or begin with one of %s:, as in s3:https://HOST/BUCKET",
			strings.Join(remoteKinds, ":, "))
	case urlPassword.MatchString(rest):
		return Faultf("repository", "must not hold a password, since anyone who may read the cluster sees it: use envFile")
	}
	return nil
}

func validateHostPath(field, text string) error {
	if !path.IsAbs(text) || !fitForRestic(text) {
		return Faultf(field, "must be an absolute path on the hosts")
	}
	return nil
}

func fitForRestic(text string) bool {
	return len(text) <= maxPathBytes && !strings.ContainsFunc(text, unicode.IsControl)
}

// InDirectory reports whether the repository is a directory, which each host may have one of its own of.
func (p BackupPolicy) InDirectory() bool { return path.IsAbs(p.Repository) }

// Covers reports whether the policy applies to a volume of its role.
func (p BackupPolicy) Covers(volume string) bool {
	return slices.ContainsFunc(p.Volumes, func(pattern string) bool {
		matched, _ := path.Match(pattern, volume)
		return matched
	})
}

// Next is the first scheduled time after t, or zero if there is no schedule.
func (p BackupPolicy) Next(t time.Time) time.Time {
	schedule, err := p.schedule()
	if err != nil {
		return time.Time{}
	}
	return schedule.Next(t.Local())
}

func (p BackupPolicy) schedule() (cron.Schedule, error) {
	// The library panics on a time zone alone.
	if strings.Contains(p.Schedule, "TZ=") && !strings.Contains(p.Schedule, " ") || len(p.Schedule) > maxPathBytes {
		return nil, errors.New("it has no five fields")
	}
	if _, period, found := strings.Cut(p.Schedule, "@every "); found {
		if every, err := time.ParseDuration(period); err == nil && every < time.Second {
			return nil, errors.New("the period is under a second")
		}
	}
	schedule, err := cron.ParseStandard(p.Schedule)
	// Every date that exists comes within the years that the library searches from here.
	if err == nil && schedule.Next(time.Date(2024, 1, 1, 0, 0, 0, 0, time.UTC)).IsZero() {
		err = errors.New("that date never comes")
	}
	return schedule, err
}

// Kept says which of a volume's backups stay, given their times with the latest first. The first always does.
func (k Keep) Kept(times []time.Time) []bool {
	kept := make([]bool, len(times))
	for i := range kept {
		kept[i] = k == Keep{} || i < max(k.Last, 1)
	}
	layout := func(layout string) func(time.Time) string {
		return func(t time.Time) string { return t.Format(layout) }
	}
	for _, rule := range []struct {
		count  int
		period func(time.Time) string
	}{
		{k.Hourly, layout("2006-01-02 15")},
		{k.Daily, layout("2006-01-02")},
		{k.Weekly, func(t time.Time) string { return fmt.Sprint(t.ISOWeek()) }},
		{k.Monthly, layout("2006-01")},
		{k.Yearly, layout("2006")},
	} {
		seen := map[string]bool{}
		for i, t := range times {
			if period := rule.period(t); !seen[period] && len(seen) < rule.count {
				seen[period], kept[i] = true, true
			}
		}
	}
	return kept
}
