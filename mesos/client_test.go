package mesos

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
)

func serve(t *testing.T, handler http.HandlerFunc) (*httptest.Server, *Client) {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	client, err := NewClient(server.URL, nil)
	if err != nil {
		t.Fatal(err)
	}
	return server, client
}

func TestAStreamsCallsGoToTheLeaderWithItsID(t *testing.T) {
	label := &Label{Key: new("k")}
	leader, _ := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get(streamIDHeader) == "stream-1" {
			http.Error(w, "seen by the leader", http.StatusConflict)
			return
		}
		body, _ := io.ReadAll(r.Body)
		w.Header().Set(streamIDHeader, "stream-1")
		_, _ = w.Write(AppendRecord(nil, body))
	})
	_, client := serve(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Location", strings.TrimPrefix(leader.URL, "http:")+r.URL.Path)
		w.WriteHeader(http.StatusTemporaryRedirect)
	})
	stream, err := client.Subscribe(t.Context(), SchedulerAPI, label)
	if err != nil {
		t.Fatal(err)
	}
	defer stream.Close()
	var echoed Label
	if err := stream.Receive(&echoed); err != nil || !proto.Equal(&echoed, label) {
		t.Errorf("received %v (%v)", &echoed, err)
	}
	if err := stream.Receive(&echoed); !errors.Is(err, io.EOF) {
		t.Errorf("the end of the stream gave %v", err)
	}
	refused, _ := errors.AsType[*StatusError](stream.Send(t.Context(), label))
	if refused == nil || refused.Code != http.StatusConflict || refused.Body != "seen by the leader" {
		t.Errorf("the call gave %v", refused)
	}
}

func TestRedirectsEnd(t *testing.T) {
	_, client := serve(t, func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, "http://"+r.Host, http.StatusTemporaryRedirect)
	})
	if err := client.Call(t.Context(), &Labels{}, nil); err == nil || !strings.Contains(err.Error(), "no leading master") {
		t.Errorf("got %v", err)
	}
}

func TestBadAddressesAreRefused(t *testing.T) {
	for _, address := range []string{"", "zk://localhost:2181/mesos", "http://", "http://user:hunter2@localhost"} {
		if _, err := NewClient(address, nil); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q gave %v", address, err)
		}
	}
}
