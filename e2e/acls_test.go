package e2e

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/testkit/testcluster"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/masterpb"
)

// documentedJSON returns the first JSON block of a page that holds a word.
func documentedJSON(t *testing.T, page, word string) string {
	t.Helper()
	for _, block := range regexp.MustCompile("(?s)```json\n(.*?)```").FindAllStringSubmatch(readText(t, "../docs/"+page), -1) {
		if strings.Contains(block[1], word) {
			return block[1]
		}
	}
	t.Fatalf("%s has no JSON with %q", page, word)
	return ""
}

func TestTheDocumentedACLsAndATokenAreEnough(t *testing.T) {
	// The page's change for disk pools.
	acls := regexp.MustCompile(`(_mount_disks".*"storage/%")`).
		ReplaceAllString(documentedJSON(t, "masters.md", "permissive"), `$1, "*"`)
	c := cli{testcluster.StartUnderACLs(t, acls), t}
	c.Stowage("volume", "create", "v", "--size", "16MiB")
	c.Stowage("run", "-v", "v:data", "--", "sh", "-c", "echo kept > data/f")
	c.Stowage("volume", "rm", "v")
	c.prints("v", "volume", "ls", "--trash")
	c.Stowage("volume", "undelete", "v", "w")
	c.prints("kept", "run", "-v", "w:data", "--", "cat", "data/f")
	c.Stowage("volume", "rm", "w")
	c.Stowage("volume", "rm", "--purge", "w")

	set := strings.Replace(readText(t, diarySet(c.Cluster, "db", 1, "")), "replicas",
		"persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}\nreplicas", 1)
	c.Stowage("apply", "--wait", "-f", c.WriteFile("db.yaml", set))
	c.Stowage("rm", "db")
	c.prints("data-db-0", "volume", "ls", "--trash")
	c.Stowage("volume", "rm", "--purge", "data-db-0")

	c.Stowage("apply", "--wait", "-f", c.poolSpec("size: 16MiB"))
	c.Stowage("rm", "apps")
	c.Stowage("apply", "-f", c.poolSpec("size: 16MiB\nrole: elsewhere"))
	c.Eventually("the refusal", func() bool { return strings.Contains(c.Try("status").Stdout, "Not authorized") })
	c.Stowage("rm", "apps")

	c.Stowage("drain")
	c.prints("offered again", "resume")
	c.Stowage("doctor")
	if volumes := c.volumes(); len(volumes) > 0 {
		t.Errorf("left over: %+v", volumes)
	}
	c.fails("Not authorized", "volume", "create", "v", "--size", "16MiB", "--role", "elsewhere")
	c.fails("Not authorized", "volume", "create", "v", "--size", "16MiB",
		"--token-file=", "--credential-file", c.Dir+"/other.credential")
}

func TestASchedulerUnderAnotherPrincipalSaysHowToGoOn(t *testing.T) {
	testcluster.NeedMesos(t)
	c := startCLI(t, 1)
	c.Stowage("apply", "--wait", "-f", diarySet(c.Cluster, "db", 1, ""))
	t.Setenv("STOWAGE_CREDENTIAL_FILE", c.WriteFile("credential", "stowage secret"))
	c.StopScheduler()
	got := c.Try("scheduler", "--work-dir", c.Dir+"/scheduler")
	id := regexp.MustCompile(`frameworkId=([\w-]+)`).FindStringSubmatch(got.Stderr)
	if got.Code != 1 || id == nil || !strings.Contains(got.Stderr, "has no principal") {
		t.Fatalf("got %+v", got)
	}
	c.operate(&masterpb.Call{
		Type:     masterpb.Call_TEARDOWN.Enum(),
		Teardown: &masterpb.Call_Teardown{FrameworkId: &mesos.FrameworkID{Value: &id[1]}},
	})
	c.StartScheduler()
	c.Eventually("the member to start again on its data", func() bool {
		return strings.Join(startsOf(c.Cluster, "db"), " ") == "empty kept"
	})
}

// operate makes an operator's call.
func (c cli) operate(call *masterpb.Call) *masterpb.Response {
	c.t.Helper()
	master, err := mesos.NewMasterClient(c.Master, nil)
	reply := &masterpb.Response{}
	if err == nil {
		err = master.Call(c.t.Context(), call, reply)
	}
	if err != nil {
		c.t.Fatal(err)
	}
	return reply
}

func TestResumeLeavesAnOperatorsMaintenanceAlone(t *testing.T) {
	t.Parallel()
	c := startCLI(t, 1)
	agent := c.operate(&masterpb.Call{Type: masterpb.Call_GET_AGENTS.Enum()}).GetGetAgents().GetAgents()[0]
	// An earlier drain must leave nothing behind that claims the operator's deactivation.
	c.Stowage("drain")
	c.prints("offered again", "resume")
	c.operate(&masterpb.Call{
		Type:            masterpb.Call_DEACTIVATE_AGENT.Enum(),
		DeactivateAgent: &masterpb.Call_DeactivateAgent{AgentId: agent.GetAgentInfo().GetId()},
	})
	c.prints("quiet", "drain")
	c.fails("--force", "resume")
	c.prints("drained", "host", "ls")
	c.prints("offered again", "resume", "--force")
}
