package e2e

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/testkit/testcluster"
	"github.com/stowage/stowage/internal/testkit/testenv"
)

// The command and the check show what they were given only by its checksum.
const setWithSecrets = `kind: StatefulSet
name: db
replicas: 2
minReadySeconds: 0
podManagementPolicy: Parallel
env: {PLAIN: in-a-variable}
secrets:
  - {name: pw, env: PASSWORD}
  - {name: key, path: "tls/it's a key"}
files:
  - {path: conf/app.ini, content: "in-a-file $HOME\n"}
  - {from: start.sh}
  - {path: blob, from: data/blob}
command: exec ./start.sh in-an-argument
healthCheck: {command: 'test "$(printf %s "$PASSWORD" | cksum)" = "$(cat given)"', interval: 500ms}
volumeClaimTemplates: [{name: data, size: 16MiB}]
`

func TestSecretsReachTheirMembersAndShowNowhere(t *testing.T) {
	t.Parallel()
	c := startCLIWith(t, testcluster.Options{Agents: 2})
	first, second, keyText := rand.Text(), rand.Text(), rand.Text()
	key, blob := "\x00\xff"+keyText+"\n\n", "\x00\xfe\r\n"
	specFile := c.WriteFile("specs/db.yaml", setWithSecrets)
	c.fails("files[1].from", "check", specFile)
	c.WriteFile("specs/data/blob", blob)
	testenv.Must(t, os.Chmod(c.WriteFile("specs/start.sh",
		"#!/bin/sh\ncat tls/it* | cksum >data/key\nprintf %s \"$PASSWORD\" | cksum >given\nsleep 3600\n"), 0o755))
	c.fails("stowage secret create pw", "apply", "-f", specFile)

	own := t.TempDir()
	valueFile := func(value string) string {
		name := filepath.Join(own, rand.Text())
		testenv.Must(t, os.WriteFile(name, []byte(value), 0o600))
		return name
	}
	c.fails("is empty", "secret", "create", "pw", "--from-file", valueFile("\n"))
	c.fails("longer than the limit", "secret", "create", "pw", "--from-file", "/dev/zero")
	c.prints("secret pw created", "secret", "create", "pw", "--from-file", valueFile("\ufeff$(x) '"+first+"\r\n"))
	c.Stowage("secret", "create", "key", "--from-file", valueFile(key))
	c.fails("no scheduler runs in this role", "secret", "ls", "--role", "other")

	search := c.WatchArguments()
	c.Stowage("apply", "--wait", "-f", specFile)
	wantInMember := func(password string) {
		t.Helper()
		got := c.Stowage("exec", "db-1", "--", "sh", "-c",
			`printf %s "$PASSWORD"; cat tls/it* conf/app.ini blob; cat tls/it* | cksum | cmp - data/key`)
		if want := password + key + "in-a-file $HOME\n" + blob; got != want {
			t.Errorf("the member has %q, want %q", got, want)
		}
	}
	wantInMember("$(x) '" + first)
	c.fails("in use by db", "secret", "rm", "pw")
	c.fails("has a NUL byte", "secret", "create", "pw", "--from-file", valueFile(key))

	before, exported := taskIDsOf(c.Cluster, "db"), c.Stowage("ls", "--export")
	c.prints("db unchanged", "apply", "-f", c.WriteFile("exported.yaml", exported))
	c.KillScheduler()
	c.prints("the members of db restart", "secret", "create", "pw", "--wait", "--from-file", valueFile(second))
	if now := taskIDsOf(c.Cluster, "db"); slices.ContainsFunc(now, func(id string) bool { return slices.Contains(before, id) }) {
		t.Errorf("the tasks were %q, and are %q", before, now)
	}
	wantInMember(second)
	c.fails("differs only in a secret's value", "rollback", "db")

	exposed := search()
	for _, args := range [][]string{{"ls", "--export"}, {"secret", "ls"}, {"history", "db", "-o", "json"}, {"logs", "db-0"}} {
		exposed["stowage "+strings.Join(args, " ")] = []byte(c.Stowage(args...))
	}
	store := c.Nodes[0].WorkDir
	if c.Real {
		store = c.Dir + "/scheduler"
	}
	exposed["stowage state dump"] = []byte(c.Stowage("state", "dump", "--work-dir", store, "-o", "json"))
	for _, secret := range []string{first, second, keyText} {
		if places := exposed.Having(secret); len(places) > 0 {
			t.Errorf("a secret shows in %q", places)
		}
	}
	// The search does find what is not secret.
	wantFound := map[string]string{
		"in-a-file": "READ_FILE", "in-an-argument": "arguments", "db-1 is running": "file", "data-db-0": "GET_STATE",
		"secretVersions": "state dump",
	}
	if c.Real {
		wantFound["in-a-variable"], wantFound["in-a-file $HOME"] = "GET_EXECUTORS", "/files/download"
	}
	for text, where := range wantFound {
		if places := exposed.Having(text); !strings.Contains(strings.Join(places, "\n"), where) {
			t.Errorf("%q was not found by %s, only in %q", text, where, places)
		}
	}

	links, _ := filepath.Glob(c.Dir + "/*/slaves/*/frameworks/*/executors/db-*/runs/latest/.stowage/env/PASSWORD")
	c.Stowage("rm", "db")
	c.Eventually("the values to leave the hosts", func() bool {
		return len(links) >= 4 && !slices.ContainsFunc(links, func(link string) bool { _, err := os.Stat(link); return err == nil })
	})
	c.prints("secret key removed", "secret", "rm", "pw", "key")
	c.fails("there is no secret", "secret", "rm", "pw")
}
