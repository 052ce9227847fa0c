package e2e

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/testkit/testcluster"
	"github.com/stowage/stowage/internal/testkit/testenv"
)

// textsUnder returns every file's text by its path, and fails the test if others can read a key.
func textsUnder(t *testing.T, root string) map[string]string {
	t.Helper()
	texts := map[string]string{}
	_ = filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().IsRegular() {
			if texts[path] = readText(t, path); strings.Contains(texts[path], "PRIVATE KEY") && info.Mode() != 0o600 {
				t.Errorf("%s has the mode %s", path, info.Mode())
			}
		}
		return nil
	})
	return texts
}

func TestInitNeverOverwritesTheOperatorsFilesUnasked(t *testing.T) {
	t.Parallel()
	c, machines := testcluster.StartMachines(t, 1)
	root := c.Dir + `/a "100%" root`
	run := func(args ...string) testcluster.Result {
		return c.Try(append([]string{"init", "--no-start", "--root", root}, args...)...)
	}
	leavesAll := func(code int, want string, args ...string) {
		t.Helper()
		before := textsUnder(t, root)
		if result := run(args...); result.Code != code || !strings.Contains(result.Stdout+result.Stderr, want) {
			t.Errorf("init %q gave %+v, want status %d and %q", args, result, code, want)
		}
		if !maps.Equal(before, textsUnder(t, root)) {
			t.Errorf("init %q changed a file", args)
		}
	}
	leavesAll(0, "authority.key", "--dry-run")
	leavesAll(1, "a reset of the agent would delete it", "--pool", machines[0].WorkDir+"/pool")
	leavesAll(1, "no agent called elsewhere", "--host", "elsewhere")
	leavesAll(1, "without a port", "--address", "node1:5055")
	leavesAll(1, "both 5056", "--port", "5056")
	leavesAll(1, "--no-start, or --systemctl", "--no-start=false")
	leavesAll(1, "Without systemd", "--no-start=false", "--systemctl", root+"/absent")

	own := c.WriteFile(filepath.Base(root)+"/etc/stowage/profiles.json", "the operator's")
	credential := c.WriteFile("credential", "stowage secret")
	if result := run("--credential-file", "credential"); result.Code != 0 || readText(t, own) != "the operator's" {
		t.Fatalf("the first init gave %+v", result)
	}
	leavesAll(0, "keep")
	leavesAll(1, "only a host's first provider", "--capacity", "1GiB")

	dropIn := root + "/etc/systemd/system/stowage.service.d/10-setup.conf"
	written := readText(t, dropIn)
	if !strings.Contains(written, `/a \"100%%\" root/etc/stowage/providers"`) {
		t.Errorf("the root is not quoted in\n%s", written)
	}
	if !strings.Contains(written, "STOWAGE_CREDENTIAL_FILE="+credential) {
		t.Errorf("serve does not get the credential:\n%s", written)
	}
	testenv.Must(t, os.WriteFile(dropIn, []byte(written+"Nice=5\n"), 0o644))
	leavesAll(1, dropIn)
	result := run("--force")
	if copies, _ := filepath.Glob(dropIn + ".before-*"); len(copies) != 1 || readText(t, copies[0]) != written+"Nice=5\n" ||
		readText(t, dropIn) != written {
		t.Errorf("with --force there are the copies %q: %+v", copies, result)
	}

	// An interrupted run leaves some files missing.
	authority := readText(t, root+"/etc/stowage/pki/ca.pem")
	testenv.Must(t, os.Remove(root+"/etc/stowage/pki/ca.pem"))
	testenv.Must(t, os.Remove(root+"/etc/stowage/pki/admin.key"))
	if result := run(); result.Code != 0 || readText(t, root+"/etc/stowage/pki/ca.pem") != authority {
		t.Errorf("after an interruption: %+v", result)
	}
	leavesAll(0, "keep")
	testenv.Must(t, os.Remove(root+"/etc/stowage/pki/authority.key"))
	leavesAll(1, "in a cluster already")
}

func TestJoinTakesOnlyThisHostsOwnBundle(t *testing.T) {
	t.Parallel()
	c, machines := testcluster.StartMachines(t, 1)
	host, root := machines[0].Hostname, c.Dir+"/joined"
	bundleFrom := func(first string, args ...string) string {
		c.Stowage("init", "--no-start", "--root", c.Dir+first)
		return c.Stowage(append([]string{"host", "add", "-o", "-", "--root", c.Dir + first}, args...)...)
	}
	join := func(text string, args ...string) testcluster.Result {
		return c.Try(append([]string{"join", c.WriteFile("bundle", text), "--no-start", "--root", root}, args...)...)
	}
	bundle := bundleFrom("/first", host)
	for want, text := range map[string]string{
		"not a whole bundle":    bundle[:len(bundle)-50],
		"is not a bundle":       namesSet,
		"is damaged":            strings.Replace(bundle, `"host": "`, `"host": "x`, 1),
		"no agent called later": bundleFrom("/first", "later", "--address", "127.0.0.9"),
	} {
		if wantRefusal(t, join(text), want); len(textsUnder(t, root)) > 0 {
			t.Errorf("a bundle that is refused with %q wrote files", want)
		}
	}
	wantRefusal(t, join(bundle, "--root", c.Dir+"/first"), "first host")
	if result := join("\ufeff" + strings.ReplaceAll(bundle, "\n", "\r\n")); result.Code != 0 {
		t.Fatalf("a bundle as Windows saves it: %+v", result)
	}
	joined := textsUnder(t, root)
	wantRefusal(t, join(bundleFrom("/other", host)), "ca.pem", "--force")
	if result := join(bundle); result.Code != 0 || !maps.Equal(joined, textsUnder(t, root)) {
		t.Errorf("the files changed: %+v", result)
	}

	add := []string{"host", "add", "--root", c.Dir + "/first", "-o", c.WriteFile("notes", "mine")}
	wantRefusal(t, c.Try(append(add, "typo")...), "there is no host")
	wantRefusal(t, c.Try(append(add, host)...), "is no bundle for", "--force")
	c.Stowage(append(add, host, "--force")...)
	if len(textsUnder(t, c.Dir+"/notes")) != 1 {
		t.Error("the bundle is missing")
	}
}
