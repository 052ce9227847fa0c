package sim

import (
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const callDeadline = time.Minute

type faultKind int

const (
	failBefore faultKind = iota
	failAfter
	// slowReply delays the answer, which is then stale.
	slowReply
	// hangBefore and hangAfter last until the caller's deadline.
	hangBefore
	hangAfter
	// lateEffect times out at once, and has its effect later. Until then the volume's calls are ABORTED.
	lateEffect
	// lie answers OK without telling the truth.
	lie
	faultKinds
)

func (k faultKind) String() string {
	return [...]string{"fails before its effect", "fails after its effect", "answers late", "hangs before its effect",
		"hangs after its effect", "times out and takes effect later", "lies"}[k]
}

// fault awaits the next calls of one method, or of any if method is empty.
type fault struct {
	method string
	kind   faultKind
	code   codes.Code
	times  int
}

func (p *plugin) takeFault(method string, exactly bool) *fault {
	at := slices.IndexFunc(p.faults, func(f *fault) bool { return f.method == method || f.method == "" && !exactly })
	if at < 0 {
		return nil
	}
	f := p.faults[at]
	if f.times--; f.times <= 0 {
		p.faults = slices.Delete(p.faults, at, at+1)
	}
	return f
}

// call wraps the effect of one CSI call in a fault, if one awaits it.
func (p *plugin) call(method, subject string, effect func(lie bool) error) (err error) {
	w, caller := p.world, p.world.current.process
	p.calls[method]++
	defer func() { w.note("%s %s: %v", method, subject, status.Code(err)) }()
	if subject != "" {
		other := p.running[subject]
		if other == w.outside {
			return status.Error(codes.Aborted, "another call is running")
		}
		w.require(other != caller, "%s on %s while another call on it is running", method, subject)
		p.running[subject] = caller
		defer func() {
			if p.running[subject] == caller {
				delete(p.running, subject)
			}
		}()
	}
	w.boundary()
	if w.giveWay(); w.callLatency > 0 {
		w.sleep(w.callLatency)
	}
	f := p.takeFault(method, false)
	if f == nil || f.kind == lateEffect && (subject == "" || method == "Wipe") {
		err = effect(false)
	} else {
		err = p.misbehave(f, method, subject, effect)
	}
	w.boundary()
	return err
}

func (p *plugin) misbehave(f *fault, method, subject string, effect func(lie bool) error) error {
	w, timeout := p.world, status.Error(codes.DeadlineExceeded, "injected")
	if slices.Contains([]string{"CreateVolume", "DeleteVolume", "CopyVolume", "ControllerExpand", "TakeSnapshots", "DeleteSnapshot"}, method) {
		w.murky = w.murky || f.kind != slowReply && f.kind != lie
	}
	w.faulty = true
	switch f.kind {
	case failBefore:
		return status.Error(f.code, "injected")
	case failAfter:
		_ = effect(false)
		return status.Error(f.code, "injected")
	case slowReply:
		err := effect(false)
		w.sleep(time.Duration(1+w.rand.IntN(3000)) * time.Millisecond)
		return err
	case hangBefore, hangAfter:
		if f.kind == hangAfter {
			_ = effect(false)
		}
		w.sleep(callDeadline)
		return timeout
	case lateEffect:
		p.running[subject] = w.outside
		// The plugin does not outlive a reboot, or the time that it takes to replace a store.
		life := w.boots + w.storesLost
		w.outside.Go(func() {
			w.sleep(time.Duration(w.rand.IntN(2000)) * time.Millisecond)
			if delete(p.running, subject); w.boots+w.storesLost == life {
				w.note("%s %s takes effect now", method, subject)
				_ = effect(false)
			}
		})
		return timeout
	default:
		return effect(true)
	}
}
