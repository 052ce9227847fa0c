package stdio

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stowage/stowage/mesos"
)

func TestAnAgentThatRefusesIsNotAskedAgainAndItsACLsAreNamed(t *testing.T) {
	server := httptest.NewServer(
		http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) }))
	defer server.Close()
	agent, err := mesos.NewClient(server.URL, nil)
	must(t, err)
	relay := NewRelay(Streams{Stdout: io.Discard, Stderr: io.Discard})
	err = relay.Run(t.Context(), Task{Agent: agent}, func() { t.Error("it let the command start") })
	if err == nil || !strings.Contains(err.Error(), "attach_containers_input") || relay.Complete() {
		t.Errorf("got %v", err)
	}
}

func TestAStandaloneWithoutSessionsIsNotAskedAgain(t *testing.T) {
	var asked atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if asked.Add(1) > 1 {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		w.WriteHeader(http.StatusNotImplemented)
	}))
	defer server.Close()
	agent, err := mesos.NewClient(server.URL, nil)
	must(t, err)
	relay := NewRelay(Streams{Stdout: io.Discard, Stderr: io.Discard})
	err = relay.Run(t.Context(), Task{Agent: agent}, func() { t.Error("it let the command start") })
	if err == nil || !strings.Contains(err.Error(), "restart stowage standalone") || asked.Load() != 1 {
		t.Errorf("after %d calls, got %v", asked.Load(), err)
	}
}
