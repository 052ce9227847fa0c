package cluster

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/masterpb"
)

func TestAnAgentThatReturnsBetweenTwoReadsIsNotMissed(t *testing.T) {
	master := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		metrics := []*mesos.Metric{{Name: new("master/slaves_connected"), Value: new(2.0)}}
		body, _ := proto.Marshal(&masterpb.Response{GetMetrics: &masterpb.Response_GetMetrics{Metrics: metrics}})
		w.Header().Set("Content-Type", "application/x-protobuf")
		_, _ = w.Write(body)
	}))
	defer master.Close()
	c, err := New(Options{Master: master.URL})
	if err != nil {
		t.Fatal(err)
	}
	for known, want := range map[int]int{1: 1, 2: 0} {
		if absences, err := c.Unreachable(t.Context(), make([]*Host, known)); len(absences) != want || err != nil {
			t.Errorf("with %d of 2 hosts known: %v, %v", known, absences, err)
		}
	}
}
