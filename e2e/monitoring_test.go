package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/base/unixsock"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/internal/testkit/testcluster"
	"github.com/stowage/stowage/internal/testkit/testenv"
)

const monitoringDir = "../packaging/monitoring/"

func TestTheAlertRulesPassTheirTests(t *testing.T) {
	t.Parallel()
	testenv.NeedProgram(t, "promtool", "prometheus")
	for _, args := range [][]string{{"check", "rules", monitoringDir + "alerts.yml"}, {"test", "rules", monitoringDir + "alerts_test.yml"}} {
		if output, err := exec.Command("promtool", args...).CombinedOutput(); err != nil {
			t.Errorf("promtool %q: %v\n%s", args, err, output)
		}
	}
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(readText(t, monitoringDir+"alerts.yml"), -1) {
		if !strings.Contains(readText(t, monitoringDir+"alerts_test.yml"), `"`+alert[1]+`"`) {
			t.Errorf("no test makes %s fire", alert[1])
		}
	}
}

// scrapeTargets gives the sockets of the first host and of the scheduler a port each.
func scrapeTargets(t *testing.T, c *testcluster.Cluster) (targets []string) {
	client, err := cluster.New(cluster.Options{Master: c.Master, Owner: framework.Owner{Role: framework.DefaultRole}})
	testenv.Must(t, err)
	scheduler, err := client.Scheduler(t.Context())
	testenv.Must(t, err)
	for _, socket := range []string{
		filepath.Join(c.Nodes[0].WorkDir, "stowage", "admin.sock"), strings.TrimPrefix(scheduler.API.Address(), "unix://"),
	} {
		proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: "localhost"})
		proxy.Transport = &http.Transport{
			DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return unixsock.Dial(ctx, socket) },
		}
		server := httptest.NewServer(proxy)
		t.Cleanup(server.Close)
		targets = append(targets, server.Listener.Addr().String())
	}
	return targets
}

// startPrometheus returns a function that gives the values of a query's result.
func startPrometheus(t *testing.T, c *testcluster.Cluster) (query func(string) []string) {
	rules, err := filepath.Abs(monitoringDir + "alerts.yml")
	testenv.Must(t, err)
	config := c.WriteFile("prometheus.yml", fmt.Sprintf("global: {scrape_interval: 3s, evaluation_interval: 1s}\nrule_files: [%q]\n"+
		"scrape_configs: [{job_name: stowage, static_configs: [{targets: ['%s']}]}]\n", rules, strings.Join(scrapeTargets(t, c), "', '")))
	log := c.WriteFile("prometheus.log", "")
	server := exec.CommandContext(t.Context(), "sh", "-c", `exec prometheus "$@" 2>"$0"`, log,
		"--config.file", config, "--storage.tsdb.path", filepath.Join(c.Dir, "tsdb"), "--web.listen-address", "127.0.0.1:0")
	testenv.Must(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() }) // The end of the test kills it.
	var address []string
	testenv.Eventually(t, "Prometheus", func() bool {
		text := readText(t, log)
		address = regexp.MustCompile(`address=(127\.0\.0\.1:[1-9]\d*)`).FindStringSubmatch(text)
		return address != nil && strings.Contains(text, "ready to receive web requests")
	})
	return func(expression string) (values []string) {
		t.Helper()
		response, err := http.PostForm("http://"+address[1]+"/api/v1/query", url.Values{"query": {expression}})
		testenv.Must(t, err)
		defer response.Body.Close()
		var reply struct {
			Error string
			Data  struct {
				Result []struct{ Value [2]json.RawMessage }
			}
		}
		if err := json.NewDecoder(response.Body).Decode(&reply); err != nil || reply.Error != "" {
			t.Fatalf("%s: %v %s", expression, err, reply.Error)
		}
		for _, sample := range reply.Data.Result {
			values = append(values, strings.Trim(string(sample.Value[1]), `"`))
		}
		return values
	}
}

func TestTheBoardAndTheAlertsWorkWithARealPrometheus(t *testing.T) {
	t.Parallel()
	testenv.NeedProgram(t, "prometheus", "prometheus")
	testenv.NeedProgram(t, "restic", "restic")
	c := testcluster.Start(t, testcluster.Options{})
	query := startPrometheus(t, c)
	c.Stowage("apply", "--wait", "-f", c.WriteFile("db.yaml", "kind: StatefulSet\nname: db\nreplicas: 1\ncommand: exec sleep 600\n"+
		"terminationGracePeriod: 0\nvolumeClaimTemplates: [{name: data, size: 32MiB, path: data}]\n"))
	c.Stowage("volume", "create", "old", "--size", "16MiB")
	c.Stowage("snapshot", "create", "old")
	c.Stowage("volume", "rm", "old")
	password := c.WriteFile("password", "open sesame")
	testenv.Must(t, os.Chmod(password, 0o600))
	c.Stowage("apply", "-f", c.WriteFile("policy.yaml", fmt.Sprintf("kind: BackupPolicy\nname: all\nvolumes: ['data-*']\n"+
		"repository: %s/repository\npasswordFile: %s\n", c.Dir, password)))
	c.Stowage("apply", "-f", c.WriteFile("bad.yaml", "kind: StatefulSet\nname: bad\nreplicas: 1\ncommand: exit 3\n"))

	for expression, want := range map[string]int{
		`stowage_pool_provisioned_bytes{profile="default"}`:  32 << 20,
		`stowage_pool_trash_bytes{profile="default"}`:        32 << 20,
		`stowage_pool_free_bytes{profile="default"}`:         960 << 20,
		`stowage_volume_size_bytes{name="data-db-0"}`:        32 << 20,
		`stowage_volume_snapshot_bytes{name="old"}`:          16 << 20,
		`stowage_jobs_running{kind="snapshot"}`:              0,
		`stowage_member_running{member="db-0"}`:              1,
		`sum(stowage_service_members_wanted)`:                2,
		`stowage_member_restarts_total{member="db-0"}`:       0,
		`sgn(stowage_member_restarts_total{member="bad-0"})`: 1,
		`ALERTS{alertname="StowageMemberCrashLoop"}`:         1,
	} {
		c.Eventually(fmt.Sprint(expression, " to be ", want), func() bool { return strings.Join(query(expression), " ") == fmt.Sprint(want) })
	}

	var board struct {
		Panels []struct {
			Title, Type string
			Targets     []struct{ Expr string }
		}
	}
	testenv.Must(t, json.Unmarshal([]byte(readText(t, monitoringDir+"grafana.json")), &board))
	variables := strings.NewReplacer("$host", ".+", "$__rate_interval", "5m")
	for _, panel := range board.Panels {
		if len(panel.Targets) == 0 && panel.Type != "row" {
			t.Errorf("the panel %q has no query", panel.Title)
		}
		for _, target := range panel.Targets {
			c.Eventually("data for the panel "+panel.Title, func() bool { return len(query(variables.Replace(target.Expr))) > 0 })
		}
	}
	// The rules' own tests make their series up, and so would not notice a metric that has another name.
	named := readText(t, monitoringDir+"alerts.yml") + readText(t, monitoringDir+"grafana.json")
	for _, metric := range regexp.MustCompile(`stowage_\w+`).FindAllString(named, -1) {
		c.Eventually("the metric "+metric, func() bool { return len(query(metric)) > 0 })
	}
}
