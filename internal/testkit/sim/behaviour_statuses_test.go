package sim

import (
	"testing"
	"time"

	"google.golang.org/grpc/codes"
)

func TestAStatusIsRepeatedEveryTenSecondsOrMoreUntilAcknowledged(t *testing.T) {
	s := newScenario(t, untimed()).rest()
	s.mesos.loseStatuses, s.mesos.loseAcknowledgements = 1, 1
	op, start := s.mesos.createDisk(s.pool("fast", 64), mountDisk, ""), s.now
	for _, then := range []struct {
		at   time.Duration
		sent int
	}{{9 * time.Second, 1}, {11 * time.Second, 2}, {29 * time.Second, 2}, {31 * time.Second, 3}, {time.Hour, 3}} {
		if s.wait(start.Add(then.at).Sub(s.now)); op.reported != then.sent {
			t.Fatalf("after %s the status has been sent %d times, want %d", then.at, op.reported, then.sent)
		}
	}
}

func TestAnUnacknowledgedStatusIsSentOnceMoreAfterARestart(t *testing.T) {
	afterEachRestart(t, func(s scenario, restart func()) {
		s.rest().mesos.loseStatuses = 1
		op := s.mesos.createDisk(s.pool("fast", 64), mountDisk, "")
		s.expect(op, finished)
		restart()
		if s.wait(time.Hour); op.reported != 2 {
			s.t.Fatalf("the status was sent %d times", op.reported)
		}
	})
}

func TestAnOperationUnderAnotherVersionIsDropped(t *testing.T) {
	s := newScenario(t, untimed()).rest()
	disk := s.newDisk()
	s.mesos.version = s.mesos.newUUID()
	if s.expect(s.mesos.destroyDisk(disk), dropped); s.plugin.calls["DeleteVolume"] > 0 {
		t.Fatal("the plugin was asked to delete the volume")
	}
}

func TestAnOperationThatNeverArrivedIsDroppedOnReconciliation(t *testing.T) {
	s := newScenario(t, untimed()).rest()
	stream := s.mesos.stream
	s.mesos.stream = nil
	lost := s.mesos.createDisk(s.pool("fast", 64), mountDisk, "")
	s.mesos.stream = stream
	s.newDisk()
	s.mesos.disconnect()
	if s.expect(lost, dropped); s.rest().plugin.made != 1 || s.poolMB("fast") != 1024-64 {
		t.Fatalf("the total is %s", resourceList(s.mesos.total.List()))
	}
}

func TestCreatesAndDeletesBackOffUntilTheAnswerIsFinal(t *testing.T) {
	const unanswered, tick = 10, 10 * time.Millisecond
	s := newScenario(t, untimed()).rest()
	watch := func(method string, op *operation) {
		for range unanswered / 2 {
			s.inject(fault{method: method, kind: failBefore, code: codes.DeadlineExceeded})
			s.inject(fault{method: method, kind: failBefore, code: codes.Unavailable})
		}
		if method == "DeleteVolume" {
			s.inject(fault{method: method, kind: failBefore, code: codes.Unimplemented})
		}
		s.wait(tick)
		for calls, bound := 1, 100*time.Millisecond; calls <= unanswered; calls, bound = calls+1, min(2*bound, 10*time.Second) {
			waited := time.Duration(0)
			for ; s.plugin.calls[method] == calls && waited <= bound; waited += tick {
				s.wait(tick)
			}
			if s.plugin.calls[method] != calls+1 || waited < bound/2-2*tick {
				t.Fatalf("%s after call %d of %s there have been %d, and the bound is %s",
					waited, calls, method, s.plugin.calls[method], bound)
			}
		}
		if s.rest(); s.plugin.calls[method] != unanswered+1 {
			t.Fatalf("%s made %d calls", op, s.plugin.calls[method])
		}
	}
	create := s.mesos.createDisk(s.pool("fast", 64), mountDisk, "")
	watch("CreateVolume", create)
	destroy := s.mesos.destroyDisk(s.expect(create, finished))
	watch("DeleteVolume", destroy)
	s.expect(destroy, failed)
}
