package ui

import (
	"errors"
	"fmt"
	"html/template"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/client/status"
)

const crashLoop = "crash loop"

var functions = template.FuncMap{
	"size":         sizeText,
	"count":        count,
	"ago":          ago,
	"instant":      func(t time.Time) string { return t.UTC().Format(time.RFC3339) },
	"took":         func(j *job) time.Duration { return j.Ended.Sub(j.Started).Round(10 * time.Millisecond) },
	"sentence":     sentence,
	"tone":         tone,
	"useTone":      useTone,
	"segments":     segments,
	"takenPercent": takenPercent,
	"hostLink":     hostLink,
	"commandLine":  status.CommandLine,
	"contains":     strings.Contains,
	"join":         strings.Join,
	"someHosts":    func(hosts []string) some[string] { return someOf(hosts, 3) },
	"someMembers":  func(members []member) some[member] { return someOf(members, 12) },
	"noScheduler":  func(err error) bool { return errors.Is(err, schedulerapi.ErrNoScheduler) },
}

// sizeText has three digits, and a space before the unit.
func sizeText(bytes int64) string {
	text := size.Format(bytes)
	unit := strings.IndexFunc(text, unicode.IsLetter)
	amount, _ := strconv.ParseFloat(text[:unit], 64)
	if amount >= 100 {
		return fmt.Sprintf("%.0f\u00a0%s", amount, text[unit:])
	}
	return fmt.Sprintf("%.3g\u00a0%s", amount, text[unit:])
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// ago also tells of times to come.
func ago(t time.Time) string {
	const day = 24 * time.Hour
	var text string
	switch d := time.Since(t).Abs(); {
	case d < 2*time.Second:
		return "just now"
	case d < time.Minute:
		text = fmt.Sprintf("%d s", d/time.Second)
	case d < 2*time.Hour:
		text = fmt.Sprintf("%d min", d/time.Minute)
	case d < 2*day:
		text = fmt.Sprintf("%d h", d/time.Hour)
	default:
		text = fmt.Sprintf("%d days", d/day)
	}
	if t.After(time.Now()) {
		return "in " + text
	}
	return text + " ago"
}

// sentence is for remedies, none of which starts with a name.
func sentence(text string) string {
	first, width := utf8.DecodeRuneInString(text)
	if text == "" || strings.HasPrefix(text, "stowage ") {
		return text
	}
	return string(unicode.ToUpper(first)) + text[width:]
}

// tone is the style of a state of a host, volume, member or job.
func tone(state string) string {
	switch state {
	case status.Ready, schedulerapi.Running, cluster.StateInUse, string(node.JobDone):
		return "good"
	case status.NotReady, status.OutOfReach, crashLoop, schedulerapi.Unreachable, schedulerapi.Unhealthy, string(node.JobFailed):
		return "error"
	case cluster.StateAvailable, cluster.StateTrash, string(node.JobCancelled):
		return "plain"
	default:
		return "warning"
	}
}

func useTone(percent int) string {
	switch {
	case percent >= 100:
		return "error"
	case percent >= status.NearlyFull:
		return "warning"
	default:
		return "written"
	}
}

// segment is one part of a bar. From and Width are in percent.
type segment struct {
	Class, Title string
	From, Width  float64
}

func segments(s status.Space) (parts []segment) {
	var from float64
	for _, part := range []struct {
		class, title string
		bytes        int64
	}{
		{"written", "written", s.Written},
		{"allotted", "in volumes, not known to be written", s.Volumes - s.Written},
		{"snapshots", "in snapshots", s.Snapshots},
		{"trash", "in the trash", s.Trash},
	} {
		if part.bytes > 0 {
			width := 100 * float64(part.bytes) / float64(s.Total())
			parts = append(parts, segment{part.class, sizeText(part.bytes) + " " + part.title, from, width})
			from += width
		}
	}
	return parts
}

func takenPercent(s status.Space) int {
	return int(100 * float64(s.Total()-s.Free) / float64(max(s.Total(), 1)))
}
