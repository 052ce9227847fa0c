package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/mesos"
)

// regrowthLimit bounds the wait for an erased volume's space to show again, which some plugins never report.
const regrowthLimit = 10 * time.Second

var (
	errNoRegrowth = errors.New("it is erased, but its plugin reports no more room")
	errChanged    = errors.New("has changed since it was chosen, and was left alone")
)

// holdRequest asks a provider, through a hold, to do something to one volume.
type holdRequest struct {
	*Client
	// chosen is the volume as it was when the command, or its user, decided on it.
	chosen cluster.Disk
	hold   naming.Hold
	// underWay is set once the provider has taken on a request like it.
	underWay bool
	// unanswered is set while the master shows a request that the provider has not carried out.
	unanswered bool
	// sent is set once this command has sent the hold.
	sent      bool
	goneSince time.Time
}

// request returns the volume as the provider has left it. After Purge it returns the volume as it was.
func (c *Client) request(ctx context.Context, volume cluster.Disk, hold naming.Hold) (result cluster.Disk, err error) {
	r := &holdRequest{Client: c, chosen: volume, hold: hold}
	work := func(t *turn) error {
		for pause := polling(); ; {
			if result, err = r.advance(ctx, t); !errors.Is(err, errReplan) {
				return err
			}
			if err := t.idle(ctx, pause.Next()); err != nil {
				return err
			}
		}
	}
	err = c.outlastingMaster(ctx, func() error { return c.inTurn(ctx, diskQueue(cluster.KeyOf(volume.Resource)), work) })
	if err != nil && r.unanswered && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		ctx, cancel := farewell(ctx)
		defer cancel()
		return result, &UnansweredError{Volume: volume, Problem: c.Cluster.Detail(ctx, volume).Problem}
	}
	return result, err
}

// UnansweredError is a request that was still waiting for its provider when the time ran out.
type UnansweredError struct {
	Volume cluster.Disk
	// Problem is what the provider says is in the way, if it does.
	Problem string
}

func (e *UnansweredError) Error() string {
	waiting := fmt.Sprintf("timed out: the provider %s on %s has the request for %s, and has not finished it",
		e.Volume.Provider.Info.GetName(), e.Volume.Host.Name, Title(e.Volume))
	if e.Problem != "" {
		return waiting + ": " + e.Problem + "\nIt keeps trying"
	}
	return waiting + "\nErasing a large disk takes long, and goes on. A provider of a release without the trash ignores the request until stowage serve is upgraded on that host"
}

// advance looks once, sends the hold if that is due, and returns errReplan until the provider has acted.
func (r *holdRequest) advance(ctx context.Context, t *turn) (cluster.Disk, error) {
	v, err := r.look(ctx, "")
	if err != nil {
		return cluster.Disk{}, err
	}
	key := cluster.KeyOf(r.chosen.Resource)
	d, found := v.disk(key)
	hold := d.Hold()
	r.unanswered = hold.Reason.Request()
	switch {
	case !v.hasProvider(key.ProviderID):
		r.goneSince = time.Time{}
		return d, r.wait("the volume's provider to come back")
	case !found:
		t.quarantinedUntil = time.Time{}
		return r.chosen, r.vanished(v)
	case v.busy(key):
		return d, r.wait("an operation on %s to finish", Title(d))
	case r.hold.Reason == naming.Move && (hold.Job == r.hold.Job || d.SetAside() || d.InTrash()):
		t.quarantinedUntil = time.Time{}
		return d, nil
	case hold.Reason == naming.Move && !d.Outranked():
		return d, refuseMoving(d)
	case r.hold.Reason == naming.Move:
	case r.hold.Reason.Reshapes():
		// A request that had no effect may have crossed an update, so the quarantine stays.
		if result, done, err := r.reshaped(v, d); done {
			if err == nil {
				t.quarantinedUntil = time.Time{}
			}
			return result, err
		}
	case r.fulfilled(d):
		t.quarantinedUntil = time.Time{}
		return d, nil
	}
	// A hold must not cross the provider's own change to the volume: the agent could abort.
	expired := hold.Reason == naming.Trash && time.Now().After(hold.Until)
	r.underWay = r.underWay || hold.Reason == r.hold.Reason
	switch {
	case (expired || hold.Reason == naming.Purge) && r.hold.Reason != naming.Purge:
		return d, refuseExpired(d)
	case expired:
		return d, r.wait("the provider to erase %s, whose time in the trash is up", Title(d))
	case r.unanswered:
		return d, r.wait("the provider on %s to %s %s", d.Host.Name, hold.Reason, Title(d))
	case hold.Reason == naming.Filling:
		return d, refuseFilling(d)
	case hold.Reason == naming.Withheld:
		return d, r.refuseWithheld(ctx, d)
	case !r.stillChosen(d):
		return d, fmt.Errorf("%s %w", Title(r.chosen), errChanged)
	}
	return d, r.send(ctx, t, d)
}

func (c *Client) wait(format string, args ...any) error {
	c.say("waiting for "+format, args...)
	return errReplan
}

// vanished waits for an erased volume's space too, so that the next command finds it.
func (r *holdRequest) vanished(v *view) error {
	if r.goneSince.IsZero() {
		r.goneSince = time.Now()
	}
	patient := time.Since(r.goneSince) < regrowthLimit
	provider := v.provider(r.chosen.GetProviderId().GetValue())
	switch profile := r.chosen.Source().GetProfile(); {
	case r.hold.Reason != naming.Purge && patient && len(provider.Resources) == 0:
		return r.wait("the volume's provider to report its disks")
	case r.hold.Reason != naming.Purge:
		return fmt.Errorf("%s is gone", Title(r.chosen))
	case capacity(provider, profile) > capacity(r.chosen.Provider, profile)-r.chosen.Quantity():
		return nil
	case patient:
		return r.wait("the space of %s to come back", Title(r.chosen))
	default:
		return errNoRegrowth
	}
}

// capacity is a profile's pools and volumes together, which a new volume does not change. No profile means all.
func capacity(provider *cluster.Provider, profile string) (total mesos.Quantity) {
	for _, r := range provider.Resources {
		if profile == "" || r.Source().GetProfile() == profile {
			total += r.Quantity()
		}
	}
	return total
}

func (r *holdRequest) fulfilled(d cluster.Disk) bool {
	reason := d.Hold().Reason
	switch r.hold.Reason {
	case naming.Delete:
		return reason == naming.Trash || reason == naming.Purge
	case naming.Undelete:
		return (reason == "" || reason == naming.Withheld) && !d.Same(r.chosen.Resource) &&
			cmp.Or(naming.Of(d.Resource), r.hold.Name) == r.hold.Name
	case naming.Purge:
		// A disk that its plugin cannot delete comes back blank, and someone may have imported it already.
		blank := reason == "" && naming.Of(d.Resource) == "" && framework.StageOf(d.Resource) == framework.Reserved
		return blank || r.underWay && reason != naming.Purge && !r.sameVolume(d)
	default:
		return reason.SetAside() || d.InTrash()
	}
}

// stillChosen is false for a volume that was undeleted or renamed since it was chosen, or that is no longer superseded.
func (r *holdRequest) stillChosen(d cluster.Disk) bool {
	if r.hold.Reason == naming.Superseded && !d.Outranked() {
		return false
	}
	if r.hold.Reason.Reshapes() {
		return r.sameVolume(d) && !naming.Held(d.Resource)
	}
	return r.sameVolume(d) && (d.InTrash() || !r.chosen.InTrash() && d.SetAside() == r.chosen.SetAside())
}

func (r *holdRequest) sameVolume(d cluster.Disk) bool {
	// A volume that has grown is the same one.
	return naming.Unheld(d.Resource).Same(naming.Unheld(r.chosen.Resource).WithQuantity(d.Quantity()))
}

func (r *holdRequest) send(ctx context.Context, t *turn, d cluster.Disk) error {
	// The master would grant a hold on a shared volume that is in use.
	if err := r.refuseInUse(ctx, d); err != nil {
		return err
	}
	switch {
	case allocated(d):
		return r.wait("%s to be released by its last user", Title(d))
	case unfit(d.Host) != "":
		return r.wait("%s, which %s", d.Host.Name, unfit(d.Host))
	case t.quarantined():
		return r.wait("the master to show the request for %s", Title(d))
	case t.Err() != nil:
		return t.Err()
	}
	offers, err := r.takeOffer(ctx, t, d)
	if err != nil {
		return err
	}
	// If the master has not rescinded them, others can use them.
	defer func() { _ = t.Decline(ctx, offers.ids(), longRefusal) }()
	r.say("asking the provider on %s about %s", d.Host.Name, Title(d))
	hold := r.hold
	hold.Since = time.Now()
	_, err = r.Cluster.Call(ctx, r.Cluster.Owner.Hold(d.Host.ID, d.Resource, hold))
	if refusal, ok := errors.AsType[*mesos.StatusError](err); ok && refusal.Code == http.StatusConflict {
		return r.wait("%s, which is in use or on offer", Title(d))
	} else if ok && refusal.Code < http.StatusInternalServerError {
		return err
	}
	// After any other error the hold may have arrived.
	r.sent = true
	t.quarantinedUntil = time.Now().Add(r.quarantine())
	if err != nil {
		return err
	}
	return errReplan
}

// takeOffer gets the volume offered to the command itself, so that the hold rescinds no other framework's offer.
// A volume that has a hold already is offered to nobody, and a shared one never to a command.
func (r *holdRequest) takeOffer(ctx context.Context, t *turn, d cluster.Disk) (holding, error) {
	owner, role := r.Cluster.Owner, d.LastReservation().GetRole()
	if d.GetShared() != nil || role != owner.Role && role != owner.ChildRole() {
		return holding{}, nil
	}
	r.say("waiting for an offer of %s on %s", Title(d), d.Host.Name)
	return t.acquire(ctx, d.Host, role, d.Resource)
}

// refuseExpired returns an error for a volume that can no longer be brought back.
func refuseExpired(d cluster.Disk) error {
	switch hold := d.Hold(); {
	case hold.Reason == naming.Purge:
		return fmt.Errorf("%s is being erased", Title(d))
	case hold.Reason == naming.Trash && time.Now().After(hold.Until):
		return fmt.Errorf("the time of %s in the trash was up at %s, and it is about to be erased",
			Title(d), FormatTime(hold.Until))
	default:
		return nil
	}
}
