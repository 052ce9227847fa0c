package main

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/stowage/stowage/internal/base/version"
)

func TestClientCommandsExplainBadInput(t *testing.T) {
	master := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, _ = io.Copy(io.Discard, r.Body); strings.HasPrefix(r.URL.Path, "/slow") {
			<-r.Context().Done()
		}
		w.WriteHeader(http.StatusUnauthorized)
	}))
	defer master.Close()
	t.Setenv("STOWAGE_MASTER", master.URL)
	t.Setenv("STOWAGE_ADMIN", "")
	for line, want := range map[string]string{
		"volume create":                    "the form is: stowage volume create NAME --size SIZE",
		"volume create v":                  "--size 1GiB",
		"volume create v --size 64":        "--size",
		"volume create a/b --size 1g":      "must start with a letter",
		"volume craete v --size 1g":        `did you mean "create"?`,
		"volume frobnicate":                "create, import, inspect, ls",
		"volume ls media":                  "too many arguments; the form is: stowage volume ls",
		"check":                            "too few arguments; the form is: stowage check",
		"volume create v --szie 1g":        `did you mean --size?`,
		"volume ls --frobnicate":           "stowage volume ls --help",
		"volume ls --timeout 5":            "such as 30s",
		"volume ls -o xml":                 "use table, json or yaml",
		"volume ls --role *":               "--role",
		"volume ls --master ftp://x":       "--master",
		"volume ls --timeout -1s":          "negative",
		"volume ls":                        "--credential-file",
		"run true":                         "name a volume",
		"run -v v:/data true":              "one name in the task's working directory",
		"run -v v -e WORD true":            "NAME=VALUE",
		"run -v v --cpus NaN true":         "--cpus",
		"pool ls --timeout 1ms --master @": "timed out after 1ms",
	} {
		var stdout, stderr bytes.Buffer
		args := strings.Fields(strings.Replace(line, "@", master.URL+"/slow", 1))
		if status := execute(t.Context(), args, nil, &stdout, &stderr); status != 1 || stdout.Len() > 0 ||
			!strings.Contains(stderr.String(), want) {
			t.Errorf("stowage %s: status %d, %q and %q, want %q", line, status, &stdout, &stderr, want)
		}
	}
}

func TestATableSurvivesAnyText(t *testing.T) {
	var out bytes.Buffer
	err := printList(&printer{format: formatTable, stdout: &out}, []string{"a\tb\n\x1b", ""}, []string{"ONE", "TWO"},
		func(s string) []string { return []string{s, "x"} })
	if want := "ONE    TWO\na b    x\n-      x\n"; err != nil || out.String() != want {
		t.Fatalf("got %q and %v, want %q", &out, err, want)
	}
}

func TestOnATerminalOnlyYesConfirms(t *testing.T) {
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer keyboard.Close()
	number, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	if err != nil || unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0) != nil {
		t.Fatal("cannot unlock a terminal: ", err)
	}
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer terminal.Close()
	call := &clientCall{printer: &printer{stderr: io.Discard}, cmd: &cobra.Command{}}
	call.cmd.SetIn(terminal)
	for answer, yes := range map[string]bool{"y": true, "YES": true, "": false, "n": false, "yep": false} {
		fmt.Fprintln(keyboard, answer)
		if err := call.confirm(t.Context(), "Erase?"); (err == nil) != yes {
			t.Errorf("the answer %q gives %v", answer, err)
		}
	}
}

func TestTheVersionFlag(t *testing.T) {
	var out bytes.Buffer
	if status := execute(t.Context(), []string{"--version"}, nil, &out, &out); status != 0 ||
		!strings.Contains(out.String(), version.Version) {
		t.Errorf("status %d, %q", status, &out)
	}
}
