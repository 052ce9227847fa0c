package framework

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/schedulerpb"
)

// scriptedMaster sends the events and then stays silent. It passes on every call but SUBSCRIBE.
func scriptedMaster(t *testing.T, events ...*schedulerpb.Event) (*mesos.Client, <-chan *schedulerpb.Call) {
	calls := make(chan *schedulerpb.Call, 8)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		call := &schedulerpb.Call{}
		if err := proto.Unmarshal(body, call); err != nil {
			t.Error(err)
		}
		if call.GetType() != schedulerpb.Call_SUBSCRIBE {
			calls <- call
			return
		}
		w.Header().Set("Mesos-Stream-Id", "s")
		for _, event := range events {
			record, _ := proto.Marshal(event)
			_, _ = w.Write(mesos.AppendRecord(nil, record))
		}
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	}))
	t.Cleanup(server.Close)
	client, err := mesos.NewClient(server.URL, nil)
	if err != nil {
		t.Fatal(err)
	}
	return client, calls
}

func subscribed(heartbeatSeconds float64) *schedulerpb.Event {
	return &schedulerpb.Event{Type: schedulerpb.Event_SUBSCRIBED.Enum(), Subscribed: &schedulerpb.Event_Subscribed{
		FrameworkId: &mesos.FrameworkID{Value: new("f")}, HeartbeatIntervalSeconds: &heartbeatSeconds,
	}}
}

var testInfo = Owner{}.Info("test", "root", DefaultRole)

func TestASilentMasterEndsTheSession(t *testing.T) {
	master, _ := scriptedMaster(t, subscribed(0.01))
	session, err := Subscribe(t.Context(), master, testInfo)
	if err != nil {
		t.Fatal(err)
	}
	if _, open := <-session.Events(); open || !errors.Is(session.Err(), ErrDisconnected) {
		t.Fatalf("the session ended with %v", session.Err())
	}
}

func TestARefusalCarriesTheMastersWords(t *testing.T) {
	master, _ := scriptedMaster(
		t,
		&schedulerpb.Event{
			Type:  schedulerpb.Event_ERROR.Enum(),
			Error: &schedulerpb.Event_Error{Message: new("Not authorized")},
		},
	)
	_, err := Subscribe(t.Context(), master, testInfo)
	if evicted, ok := errors.AsType[*EvictedError](err); !ok || evicted.Message != "Not authorized" {
		t.Fatalf("got %v", err)
	}
}

func TestAnAcknowledgementNamesTheProvider(t *testing.T) {
	master, calls := scriptedMaster(t, subscribed(60))
	session, err := Subscribe(t.Context(), master, testInfo)
	if err != nil {
		t.Fatal(err)
	}
	defer session.Close()
	status := &mesos.OperationStatus{
		OperationId:        &mesos.OperationID{Value: new("o")},
		ResourceProviderId: &mesos.ResourceProviderID{Value: new("p")},
	}
	for _, status.Uuid = range []*mesos.UUID{nil, mesos.NewUUID()} {
		if err := session.AcknowledgeOperation(t.Context(), status); err != nil {
			t.Fatal(err)
		}
	}
	if ack := (<-calls).GetAcknowledgeOperationStatus(); ack.GetResourceProviderId().GetValue() != "p" || len(calls) > 0 {
		t.Fatalf("got %v, and %d more calls", ack, len(calls))
	}
}

func TestThePrincipalIsInEverythingThatMesosChecks(t *testing.T) {
	owner := Owner{Role: "team/storage", Principal: "ops"}
	disk := mesos.Scalar("disk", 1).AllocatedTo(owner.Role)
	disk.ProviderId = &mesos.ResourceProviderID{Value: new("p")}
	disk.Disk = &mesos.Resource_DiskInfo{
		Source: &mesos.Resource_DiskInfo_Source{Type: mesos.Resource_DiskInfo_Source_MOUNT.Enum()},
	}
	volume := owner.Advance(owner.Name(disk, "v", time.Now()).Converted()[0], Goal{}).Converted()[0]
	if volume.LastReservation().GetPrincipal() != "ops" || volume.GetDisk().GetPersistence().GetPrincipal() != "ops" ||
		owner.Info("", "").GetPrincipal() != "ops" {
		t.Fatalf("the volume is %v", volume)
	}
	for role, want := range map[string]bool{"team": true, "team/storage": true, "tea": false, "team/storage/volumes": false} {
		if disk.Reservations = []*mesos.Resource_ReservationInfo{{Role: &role}}; owner.CanUse(disk) != want {
			t.Errorf("CanUse of what is reserved for %s is not %t", role, want)
		}
	}
}

func TestNamesAndRoles(t *testing.T) {
	for name, good := range map[string]bool{"data-db_0.x": true, "": false, "-v": false, "..": false, "a/b": false, "a:b": false, "v\n": false, strings.Repeat("v", 129): false} {
		if err := naming.CheckName(name); (err == nil) != good {
			t.Errorf("CheckName(%q) is %v", name, err)
		}
	}
	for role, good := range map[string]bool{"storage": true, "a/b": true, "*": false, "": false, "a/": false, "a b": false, "a/-b": false} {
		if err := CheckRole(role); (err == nil) != good {
			t.Errorf("CheckRole(%q) is %v", role, err)
		}
	}
}
