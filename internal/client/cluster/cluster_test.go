package cluster

import (
	"errors"
	"net/http"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stowage/stowage/mesos/masterpb"
)

// lateMaster refuses connections until the time given.
type lateMaster time.Time

func (m lateMaster) RoundTrip(r *http.Request) (*http.Response, error) {
	if time.Now().Before(time.Time(m)) {
		return nil, syscall.ECONNREFUSED
	}
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody, Request: r}, nil
}

func TestAMasterThatIsStartingGetsAMoment(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for delay, want := range map[time.Duration]error{500 * time.Millisecond: nil, 2 * time.Second: syscall.ECONNREFUSED} {
			c, err := New(
				Options{
					Master:         "master.example",
					StartPatience:  time.Second,
					MesosTransport: lateMaster(time.Now().Add(delay)),
				},
			)
			if err != nil {
				t.Fatal(err)
			}
			if _, err := c.get(t.Context(), masterpb.Call_GET_HEALTH); !errors.Is(err, want) {
				t.Errorf("a master that listens after %s: got %v, want %v", delay, err, want)
			}
		}
	})
}
