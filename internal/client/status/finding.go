package status

import (
	"regexp"
	"strings"
)

// Level is the outcome of a check.
type Level string

const (
	OK      Level = "ok"
	Skipped Level = "skipped"
	Warning Level = "warning"
	Error   Level = "error"
)

// Finding is the outcome of one check. Each that is not OK has a remedy.
type Finding struct {
	Host    string `json:"host"`
	Check   string `json:"check"`
	Level   Level  `json:"level"`
	Message string `json:"message"`
	Remedy  string `json:"remedy,omitempty"`
	// Command is the first thing to type for the remedy, if there is one. It is quoted for a shell.
	Command string `json:"command,omitempty"`
	// VolumeID and Service are set for a finding about one volume of the host, or about one set or NFS server.
	VolumeID string `json:"volumeId,omitempty"`
	Service  string `json:"service,omitempty"`
}

// add returns the finding's place in the list, which holds until the next is added.
func add(findings *[]Finding, f Finding) *Finding {
	*findings = append(*findings, f)
	return &(*findings)[len(*findings)-1]
}

func (f *Finding) run(words ...string) { f.Command = CommandLine(words...) }

var plainWord = regexp.MustCompile(`^[\w@%+:,./-]+$`)

// CommandLine quotes words for a shell. People paste the result, and plugins and other frameworks choose IDs and names.
func CommandLine(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		if quoted[i] = word; !plainWord.MatchString(word) {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}
