package e2e

import (
	"bufio"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/testkit/browser"
	"github.com/stowage/stowage/internal/testkit/testcluster"
	"github.com/stowage/stowage/internal/testkit/testenv"
)

// startUI returns the address that stowage ui prints.
func startUI(t *testing.T, c *testcluster.Cluster, args ...string) string {
	t.Helper()
	ui := c.Command(append([]string{"ui", "--listen", "127.0.0.1:0"}, args...)...)
	output, err := ui.StdoutPipe()
	testenv.Must(t, err)
	testenv.Must(t, ui.Start())
	t.Cleanup(func() { _ = ui.Wait() }) // The end of the test kills it.
	line, err := bufio.NewReader(output).ReadString('\n')
	testenv.Must(t, err)
	return strings.TrimSpace(line)
}

func TestThePageShowsTroubleAsItHappens(t *testing.T) {
	t.Parallel()
	tab := browser.Start(t)
	c := testcluster.Start(t, testcluster.Options{Agents: 2, OwnServe: true})
	url := startUI(t, c)
	tab.Open(url)
	tab.Await("#volumes", "stowage volume create")
	shows := func(words string) {
		t.Helper()
		t.Logf("%q showed after %v", words, tab.Await("#problems", words))
	}

	lost := c.Nodes[len(c.Nodes)-1]
	c.Stowage("volume", "create", "brim", "--size", "16MiB", "--host", lost.Hostname)
	c.Stowage("snapshot", "create", "brim", "empty")
	c.Stowage("run", "--volume", "brim:data", "--", "sh", "-c", "head -c 16M /dev/zero > data/fill; true")
	shows("stowage volume resize brim")
	var remedy []string
	testenv.Eventually(t, "the command", func() bool {
		remedy = strings.Fields(tab.Text("#problems li[data-key^=volumes] code"))
		return slices.Contains(remedy, "resize")
	})
	c.Stowage(remedy[1:]...)
	testenv.Eventually(t, "the page's command to mend the volume", func() bool { return !strings.Contains(tab.Text("#problems"), "brim") })

	c.Stowage("apply", "-f", c.WriteFile("db.yaml", "kind: StatefulSet\nname: db\nreplicas: 1\ncommand: exit 3\n"))
	c.Eventually("the crash loop", func() bool { return strings.Contains(c.Try("status").Stdout, "crash loop") })
	shows("db-0 is in a crash loop")
	c.Stowage("rm", "db")
	tab.Await("#sets", "stowage apply")

	if c.Real {
		lost.StopAgent()
		shows("the agent is not connected")
	} else {
		// Standalone's one agent goes only with its master, so the host's own daemon stands for it.
		lost.StopProvider()
		shows("stowage serve does not answer")
		tab.Await("#volumes", "out of reach")
	}
	if tab.Reloaded() {
		t.Error("the page was reloaded")
	}
}

func TestThePageServesOnlyItsUsers(t *testing.T) {
	t.Parallel()
	testenv.NeedRoot(t)
	testenv.NeedProgram(t, "curl", "curl")
	c := testcluster.Start(t, testcluster.Options{})
	for user, says := range map[string]string{"1": "--allow-user 65534", "nobody": c.Nodes[0].Hostname} {
		url, page := startUI(t, c, "--allow-user", user), ""
		c.Eventually("the page to say "+says, func() bool {
			fetch := exec.Command("curl", "--silent", "--noproxy", "*", url)
			fetch.Env = []string{"PATH=" + os.Getenv("PATH")}
			page, _ = asNobody(fetch)
			return strings.Contains(page, says)
		})
		if strings.Contains(page, "<html") != (user == "nobody") {
			t.Errorf("with --allow-user %s, nobody gets:\n%s", user, page)
		}
	}
}
