package provider

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/base/backoff"
	"github.com/stowage/stowage/internal/core/journal"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/internal/core/turn"
)

const (
	keptJobs                      = 200
	firstUndoRetry, slowUndoRetry = time.Second, 5 * time.Minute
	maxFailureBytes               = 2000
)

var (
	// ErrNoJob means that the provider has no job with an ID, or no longer remembers it.
	ErrNoJob     = errors.New("there is no such job")
	errCancelled = errors.New("it was cancelled")
)

// jobs is the provider's long work on volumes. A job is a record, and a task that takes its steps.
type jobs struct {
	// all has the unfinished jobs and the latest that have ended, oldest first.
	all          []*job
	lastSequence uint64
	// moved is broadcast after each step.
	moved turn.Signal
	// borrowers has the jobs that read a volume in place, by its ID.
	borrowers map[string]*job
	// movers has the moves that are making or awaiting a pass, by their volumes' IDs.
	movers map[string]*job
}

type job struct {
	*record.Job
	// place is the job's turn at its volumes' contents, until it no longer needs them.
	place *place
	// problem is why a step that undoes the job has not worked yet.
	problem error
	// transfer is set while that step runs.
	transfer *transfer
	// resumed means that the present step began before the provider last started.
	resumed bool
}

func (j *job) ended() bool { return j.GetStep() == record.Job_ENDED }

// volumeID is the job's first volume, which for most kinds is the only one. A FILL has none at first.
func (j *job) volumeID() string {
	if len(j.GetVolumeIds()) == 0 {
		return ""
	}
	return j.GetVolumeIds()[0]
}

func (s *jobs) find(wanted func(*job) bool) *job {
	if at := slices.IndexFunc(s.all, wanted); at >= 0 {
		return s.all[at]
	}
	return nil
}

func (s *jobs) withID(id string) *job { return s.find(func(j *job) bool { return j.GetId() == id }) }

// hides reports whether a volume is a job's copy, which the plugin lists but nobody may be offered.
func (s *jobs) hides(id string) bool {
	return s.find(func(j *job) bool {
		return !j.ended() && (j.GetCopyId() == id || slices.Contains(j.GetShadowIds(), id))
	}) != nil
}

// copying reports whether a job may have made a volume whose ID is not known yet.
func (s *jobs) copying() bool {
	return s.find(func(j *job) bool {
		step := j.GetStep()
		return step == record.Job_MAKE_COPY || step == record.Job_MAKE_SHADOWS || step == record.Job_MAKE_VOLUMES
	}) != nil
}

// resumeJobs must come before any operation starts, so that no wipe overtakes a job that reads the volume.
func (p *Provider) resumeJobs() error {
	err := journal.Load(p.config.Store, record.Jobs, func(saved *record.Job) {
		p.jobs.all = append(p.jobs.all, &job{Job: saved, resumed: true})
		p.jobs.lastSequence = max(p.jobs.lastSequence, saved.GetSequence())
	})
	if err != nil {
		return err
	}
	slices.SortFunc(p.jobs.all, func(a, b *job) int { return cmp.Compare(a.GetSequence(), b.GetSequence()) })
	for _, j := range p.jobs.all {
		if _, known := jobPlans[j.GetKind()]; !known || len(j.GetVolumeIds())+len(j.GetSubjects()) == 0 {
			return fmt.Errorf("%w: job %q has no known kind, or no volume", checkpoint.ErrDamaged, j.GetId())
		}
	}
	p.volumes.KeepSnapshots(func(jobID string) bool { return p.jobs.withID(jobID) == nil })
	for _, j := range p.jobs.all {
		if !j.ended() {
			p.launch(j)
		}
	}
	return nil
}

// addJob records a job that has been checked, and sets it going.
func (p *Provider) addJob(order *record.Job) *job {
	p.jobs.lastSequence++
	j := &job{Job: order}
	j.Id = cmp.Or(j.GetId(), p.ledger.NewUUID().Text())
	j.Sequence, j.Step, j.StartedUnixNanos = p.jobs.lastSequence, record.Job_WAIT, p.run.Now().UnixNano()
	for _, id := range j.GetVolumeIds() {
		j.VolumeNames = append(j.VolumeNames, naming.Of(p.ledger.Volume(id)))
	}
	for _, subject := range j.GetSubjects() {
		j.VolumeNames = append(j.VolumeNames, subject.GetName())
	}
	p.jobs.all = append(p.jobs.all, j)
	p.saveJob(j)
	p.launch(j)
	return j
}

func (p *Provider) saveJob(j *job) {
	p.journal.Put(record.Jobs, record.SequenceKey(j.GetSequence()), j.Job)
}

func (p *Provider) launch(j *job) {
	if readsContents(j.Job) {
		j.place = p.lineUp(j.GetVolumeIds()...)
	}
	p.run.Go(func() {
		for !j.ended() {
			p.journal.Sync()
			p.takeStep(j)
		}
	})
}

// takeStep stages the step's outcome and the next step in one commit.
func (p *Provider) takeStep(j *job) {
	var err error
	if j.GetFailure() != "" || j.GetStep() == record.Job_DROP_SHADOWS {
		p.insistOnStep(j)
	} else if err = p.performStep(j); err == nil && j.GetCancelled() && cancellable(j.Job) {
		err = errCancelled
	}
	if err != nil {
		j.Failure = jobText(err.Error())
	}
	j.resumed = false
	if j.Step = nextJobStep(j.Job); !readsContents(j.Job) {
		j.place.leave()
	}
	if j.ended() {
		p.endJob(j)
	}
	p.saveJob(j)
	p.jobs.moved.Broadcast()
}

// jobText makes a message fit for a job's record.
func jobText(message string) string {
	return strings.ToValidUTF8(message[:min(len(message), maxFailureBytes)], "?")
}

func (p *Provider) insistOnStep(j *job) {
	delays := backoff.Delays{First: firstUndoRetry, Limit: slowUndoRetry, Rand: p.run.Rand()}
	for j.problem = p.performStep(j); j.problem != nil; j.problem = p.performStep(j) {
		p.log.WithError(j.problem).WithField("job", j.GetId()).Error("Cannot undo the job; will retry")
		turn.Sleep(p.run, delays.Next())
	}
}

func (p *Provider) endJob(j *job) {
	j.EndedUnixNanos = p.run.Now().UnixNano()
	log := p.log.WithField("job", j.GetId()).WithField("kind", j.GetKind().String()).WithField("volume", j.volumeID())
	if j.GetFailure() == "" {
		p.volumes.KeepSnapshots(func(jobID string) bool { return jobID == j.GetId() })
		log.Info("Job finished")
	} else {
		// A call that failed may still have had its effect.
		p.survey.snapshotsDue = true
		p.survey.listing.request()
		log.WithField("cause", j.GetFailure()).Warn("Job did not finish")
	}
	p.holds.request()
	if oldest := p.jobs.find(func(other *job) bool { return other != j && other.ended() }); oldest != nil &&
		len(p.jobs.all) > keptJobs {
		p.jobs.all = slices.DeleteFunc(p.jobs.all, func(other *job) bool { return other == oldest })
		p.journal.Delete(record.Jobs, record.SequenceKey(oldest.GetSequence()))
	}
}

// CancelJob asks a job to undo itself. It first ends the call to the plugin that it has made.
func (p *Provider) CancelJob(id string) error {
	switch j := p.jobs.withID(id); {
	case j == nil:
		return ErrNoJob
	case j.GetCancelled():
		return nil
	case j.ended():
		return errors.New("it has ended already")
	case j.stuckInSwitch():
		return fmt.Errorf("the copy on %s may have the name already, and that host does not say: %w; "+
			"if it is lost for good, add --force", j.GetDestination(), j.problem)
	case !cancellable(j.Job):
		return errors.New("it is too far on to be undone, and will end by itself")
	default:
		p.cancel(j)
		p.journal.Sync()
		return nil
	}
}

func (p *Provider) cancel(j *job) {
	j.Cancelled = true
	p.saveJob(j)
	if j.place != nil {
		j.place.first.Broadcast()
	}
	if j.transfer != nil {
		j.transfer.stop(errCancelled)
		p.jobs.moved.Broadcast()
	}
}
