package scheduler

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/sirupsen/logrus/hooks/test"
	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/internal/spec"
	"github.com/stowage/stowage/internal/testkit/testenv"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/masterpb"
	"github.com/stowage/stowage/mesos/schedulerpb"
)

func TestAChangedPrincipalEndsTheSchedulerWithARemedy(t *testing.T) {
	before := framework.Owner{Role: "storage", Principal: "old"}
	info := before.Info(spec.FrameworkName, "root", before.ChildRole())
	info.Id = &mesos.FrameworkID{Value: new("f-1")}
	partial := proto.MarshalOptions{AllowPartial: true}
	frameworks, _ := partial.Marshal(&masterpb.Response{
		GetFrameworks: &masterpb.Response_GetFrameworks{Frameworks: []*cluster.Framework{{FrameworkInfo: info}}},
	})
	refusal, _ := partial.Marshal(&schedulerpb.Event{
		Type:  schedulerpb.Event_ERROR.Enum(),
		Error: &schedulerpb.Event_Error{Message: new("Changing framework's principal is not allowed.")},
	})
	master := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		reply := frameworks
		if w.Header().Set("Mesos-Stream-Id", "1"); r.URL.Path == string(mesos.SchedulerAPI) {
			reply = mesos.AppendRecord(nil, refusal)
		}
		_, _ = w.Write(reply)
	}))
	defer master.Close()
	c, err := cluster.New(cluster.Options{Master: master.URL, Owner: framework.Owner{Role: "storage", Principal: "new"}})
	testenv.Must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	log, _ := test.NewNullLogger()
	err = Run(ctx, Options{Cluster: c, WorkDir: t.TempDir(), Log: log})
	wantError(t, err, `has the principal "old"`)
	wantError(t, err, "teardown -d frameworkId=f-1")
}
