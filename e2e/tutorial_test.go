package e2e

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/testkit/testcluster"
	"github.com/stowage/stowage/internal/testkit/testenv"
)

// shownCommand is a command of the manual, with the output that the page shows for it.
type shownCommand struct{ text, output string }

func commandsShownIn(page string) (commands []shownCommand) {
	for _, block := range regexp.MustCompile("(?s)```console\n(.*?)```").FindAllStringSubmatch(page, -1) {
		for line := range strings.Lines(block[1]) {
			if text, found := strings.CutPrefix(line, "$ "); found {
				commands = append(commands, shownCommand{text: text})
			} else if text, found := strings.CutPrefix(line, "> "); found {
				commands[len(commands)-1].text += text
			} else {
				commands[len(commands)-1].output += line
			}
		}
	}
	return commands
}

// matches takes "..." for any text, and any run of spaces for one.
func (c shownCommand) matches(output string) bool {
	words := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	pattern := strings.ReplaceAll(regexp.QuoteMeta(words(c.output)), `\.\.\.`, "\x00")
	pattern = regexp.MustCompile(" ?(\x00 ?)+").ReplaceAllLiteralString(pattern, ".*")
	return regexp.MustCompile("^" + pattern + "$").MatchString(words(output))
}

func TestTheTutorialRunsAsPrinted(t *testing.T) {
	t.Parallel()
	testcluster.NeedStandalone(t)
	// The tutorial uses the default port.
	if listener, err := net.Listen("tcp", "127.0.0.1:5050"); err != nil {
		testenv.Lacking(t, "port 5050 is taken: "+err.Error())
	} else {
		listener.Close()
	}
	const separator = "--- next command ---\n"
	commands := commandsShownIn(readText(t, "../docs/tutorial.md"))
	script := "set -e\ntrap 'kill $(jobs -p) 2>/dev/null && wait; true' EXIT\n"
	for _, command := range commands {
		script += command.text + fmt.Sprintf("printf -- %q\n", separator)
	}
	shell := exec.Command("bash", "-c", script)
	var problems strings.Builder
	shell.Dir, shell.Stderr = t.TempDir(), &problems
	shell.Env = append(os.Environ(), "PATH="+filepath.Dir(testcluster.Binary(t))+":"+os.Getenv("PATH"), "STOWAGE_MASTER=")
	output, err := shell.Output()
	outputs := strings.Split(string(output), separator)
	if err != nil || len(outputs) != len(commands)+1 {
		t.Fatalf("%s failed with %v:\n%s%s",
			commands[min(len(outputs), len(commands))-1].text, err, outputs[len(outputs)-1], &problems)
	}
	for i, command := range commands {
		if !command.matches(outputs[i]) {
			t.Errorf("$ %s%sThe tutorial shows:\n%s", command.text, outputs[i], command.output)
		}
	}
	if left, _ := os.ReadDir(shell.Dir); len(left) > 0 {
		t.Errorf("it left %v behind", left)
	}
}
