package metrics

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stowage/stowage/internal/api/node"
)

func scrape(t *testing.T, m *Metrics, lines ...string) string {
	t.Helper()
	recorder := httptest.NewRecorder()
	m.Handler().ServeHTTP(recorder, httptest.NewRequest(http.MethodGet, Route, nil))
	text := recorder.Body.String()
	for _, line := range lines {
		if !strings.Contains(text, "\nstowage_"+line+"\n") {
			t.Errorf("the scrape lacks %s", line)
		}
	}
	if problems, err := promlint.New(strings.NewReader(text)).Lint(); len(problems) > 0 || err != nil {
		t.Error(problems, err)
	}
	return text
}

func idle() (node.Status, []node.Volume, []node.Operation) { return node.Status{}, nil, nil }

// B54, B55, B56, B57
func TestOperationCounters(t *testing.T) {
	m := New(idle)
	p := m.Provider("a")
	scrape(t, m, `operations_total{operation="create_disk",provider="a",result="finished"} 0`,
		`operations_total{operation="reserve",provider="a",result="failed"} 0`,
		`operations_total{operation="unknown",provider="a",result="dropped"} 0`,
		`plugin_container_terminations_total{provider="a"} 0`)
	start := time.Unix(1000, 0)
	for _, o := range [][2]string{{"CREATE_DISK", "FINISHED"}, {"DESTROY_DISK", "FAILED"}, {"DESTROY_DISK", "DROPPED"}, {"UNKNOWN", "DROPPED"}} {
		p.OperationEnded(node.Operation{Type: o[0], State: o[1], Started: start, Ended: start.Add(2 * time.Second)})
	}
	m.Provider("a").PluginTerminated()
	scrape(t, m, `operations_total{operation="create_disk",provider="a",result="finished"} 1`,
		`operations_total{operation="destroy_disk",provider="a",result="failed"} 1`,
		`operations_total{operation="destroy_disk",provider="a",result="dropped"} 1`,
		`operations_total{operation="unknown",provider="a",result="dropped"} 1`,
		`operation_duration_seconds_sum{operation="destroy_disk",provider="a"} 2`,
		`plugin_container_terminations_total{provider="a"} 1`)
	if p.Forget(); strings.Contains(scrape(t, m), `provider="a"`) {
		t.Error("a forgotten provider still has series")
	}
}

// B59, B66
func TestCallCounters(t *testing.T) {
	m := New(idle)
	p := m.Provider("a")
	for _, code := range []codes.Code{codes.Unavailable, codes.DeadlineExceeded, codes.Canceled, codes.OK} {
		p.ObserveCall("CreateVolume")(status.Error(code, ""))
	}
	p.ObserveCall("DeleteVolume")
	scrape(t, m, `csi_rpcs_total{provider="a",result="finished"} 1`, `csi_rpcs_total{provider="a",result="failed"} 2`,
		`csi_rpcs_total{provider="a",result="cancelled"} 1`,
		`csi_rpc_errors_total{call="CreateVolume",code="Unavailable",provider="a"} 1`,
		`csi_rpcs_pending{provider="a"} 1`, `csi_rpc_duration_seconds_count{call="CreateVolume",provider="a"} 4`)
}

func TestGauges(t *testing.T) {
	scrape(
		t,
		New(func() (node.Status, []node.Volume, []node.Operation) {
			return node.Status{
					Problems:  []string{"x"},
					Worker:    node.Worker{Crashes: 2},
					Providers: []node.Provider{{Name: "a", Ready: true}, {Name: "b"}},
				},
				[]node.Volume{
					{Provider: "a", State: "PUBLISHED"},
					{Provider: "a", State: "PUBLISHED", Problem: "x"},
					{Provider: "b"},
				},
				[]node.Operation{
					{Provider: "a", Type: "DESTROY", State: "PENDING"},
					{Provider: "a", Type: "DESTROY", State: "FINISHED"},
				}
		}),
		`problems 1`,
		`worker_crashes_total 2`,
		`provider_ready{provider="a"} 1`,
		`provider_ready{provider="b"} 0`,
		`volumes{provider="a",state="PUBLISHED"} 2`,
		`volumes{provider="a",state="NODE_STAGE"} 0`,
		`volumes{provider="b",state="PRE_EXISTING"} 1`,
		`volumes_with_problems{provider="a"} 1`,
		`operations_pending{operation="destroy",provider="a"} 1`,
		`operations_pending{operation="destroy",provider="b"} 0`,
	)
}
