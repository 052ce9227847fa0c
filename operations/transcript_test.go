package operations

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/datadriven"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/core/journal"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/internal/core/turn"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/resourceprovider"
)

var randomPart = regexp.MustCompile(`-[0-9a-f]{16}`)

// TestTranscripts plays the files in testdata. With -rewrite it writes their output afresh, to be read as a diff.
// Each command works on a ledger that is loaded anew, so the output shows only what was committed.
func TestTranscripts(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		store, err := checkpoint.Open(t.TempDir() + "/state.db")
		if err != nil {
			t.Fatal(err)
		}
		defer store.Close()
		datadriven.RunTest(t, path, func(t *testing.T, command *datadriven.TestData) (output string) {
			withLedger(t, store, func(l *Ledger) {
				if err := play(t, l, command); err != nil {
					output = fmt.Sprintln("error:", err)
				}
			})
			withLedger(t, store, func(l *Ledger) { output += describe(l) })
			return randomPart.ReplaceAllString(output, "-…")
		})
	})
}

func withLedger(t *testing.T, store *checkpoint.Store, use func(*Ledger)) {
	runner := turn.NewLive(t.Context())
	err := runner.Enter(t.Context(), func() {
		log := journal.New(runner, store)
		l, err := Load(runner, store, log)
		if err != nil {
			t.Error(err)
			return
		}
		use(l)
		log.Sync()
	})
	runner.Stop(nil)
	if _ = runner.Wait(); err != nil {
		t.Fatal(err)
	}
}

func play(t *testing.T, l *Ledger, command *datadriven.TestData) error {
	var (
		sequence       uint64
		megabytes      int
		volume, called string
	)
	command.MaybeScanArgs(t, "op", &sequence)
	command.MaybeScanArgs(t, "mb", &megabytes)
	command.MaybeScanArgs(t, "volume", &volume)
	command.MaybeScanArgs(t, "name", &called)
	size, revision := mesos.QuantityOf(float64(megabytes)), &Revision{}
	var op *record.Operation
	for candidate := range maps.Values(l.operations) {
		if candidate.GetSequence() == sequence {
			op = candidate
		}
	}
	switch command.Cmd {
	case "capacity":
		l.SetDefaults("plugin", nil)
		l.PlanPools(revision, map[string]mesos.Quantity{"fast": size})
	case "listed":
		l.PlanListed(revision, volume, size, nil)
	case "unlisted":
		l.PlanUnlisted(revision, volume)
	case "create-disk":
		return begin(
			l,
			&mesos.Offer_Operation{
				Type: mesos.Offer_Operation_CREATE_DISK.Enum(),
				CreateDisk: &mesos.Offer_Operation_CreateDisk{
					Source: l.Pools()[0].WithQuantity(size), TargetType: mesos.Resource_DiskInfo_Source_MOUNT.Enum(),
				},
			},
		)
	case "reserve":
		reserved := l.Volume(volume).Clone()
		reserved.Reservations = []*mesos.Resource_ReservationInfo{
			{Type: mesos.Resource_ReservationInfo_DYNAMIC.Enum(), Role: new("team")},
		}
		if called != "" {
			reserved.Reservations[0].Labels = naming.Labels(called, l.run.Now())
		}
		return begin(l, &mesos.Offer_Operation{
			Type:    mesos.Offer_Operation_RESERVE.Enum(),
			Reserve: &mesos.Offer_Operation_Reserve{Resources: []*mesos.Resource{reserved}},
		})
	case "finish":
		converted := op.GetInfo().Converted()
		if create := op.GetInfo().GetCreateDisk(); create != nil {
			converted = []*mesos.Resource{create.GetSource().Clone()}
			converted[0].Source().Type, converted[0].Source().Id = create.TargetType, &volume
		}
		l.Finish(op, converted)
	case "fail":
		l.Fail(op, errors.New("it went wrong"))
	case "acknowledge":
		l.Acknowledge(
			&resourceprovider.Event_AcknowledgeOperationStatus{
				OperationUuid: op.GetUuid(),
				StatusUuid:    op.GetStatus().GetUuid(),
			},
		)
	case "announce":
		l.Announce()
	case "start-over":
		l.StartOver("another agent")
	default:
		return fmt.Errorf("unknown command %q", command.Cmd)
	}
	l.Revise(revision)
	return nil
}

func begin(l *Ledger, info *mesos.Offer_Operation) error {
	op := l.Accept(&resourceprovider.Event_ApplyOperation{Info: info, OperationUuid: mesos.NewUUID()})
	err := l.Begin(op, nil)
	if err != nil {
		l.Fail(op, err)
	}
	return err
}

func describe(l *Ledger) string {
	var text strings.Builder
	for _, r := range slices.Concat(l.Pools(), l.Volumes()) {
		fmt.Fprintln(&text, r.Describe())
	}
	for _, op := range slices.Concat(l.Unacknowledged(), l.Pending()) {
		fmt.Fprintf(&text, "op %d: %s %s\n", op.GetSequence(), op.GetInfo().GetType(),
			mesos.OperationState(op.Summary().GetState()))
	}
	if l.UpdateOwed() {
		fmt.Fprintln(&text, "an update is owed")
	}
	return text.String()
}
