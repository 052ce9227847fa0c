package core

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/mesos/schedulerpb"
)

// The command line's --wait may look at any moment, so this looks before and after every event.
func TestASetNeverLooksSettledBeforeItsUpdateHasFinished(t *testing.T) {
	for name, set := range map[string]string{"unchecked": db, "gated": gated, "parallel": diskless + "podManagementPolicy: Parallel\n"} {
		for restartEvery := range 4 {
			t.Run(fmt.Sprint(name, restartEvery), func(t *testing.T) {
				w := settled(t, 2, set)
				w.apply(edit(set, "serve", "next"))
				finished := func() bool {
					if slices.ContainsFunc(w.core.Services()[0].Members, func(m schedulerapi.Member) bool { return !m.Settled }) {
						return false
					}
					w.wantCommands("next", "db-0", "db-1", "db-2")
					if ran := w.now.Sub(w.taskOf("db-0").launched); ran < w.specs["db"].Shape().MinReady {
						t.Fatalf("the last member has run for only %s", ran)
					}
					return true
				}
				w.handle = func(event *schedulerpb.Event) {
					finished()
					w.core.Handle(event)
					finished()
				}
				for round := 1; !finished(); round++ {
					if restartEvery > 0 && round%(23+restartEvery) == 0 {
						w.restartScheduler()
						finished()
					}
					if w.round(); round > 1000 {
						t.Fatal("the update does not end")
					}
				}
			})
		}
	}
}

func TestASetHasNotSettledWhileAVolumeThatIsToGrowIsOutOfSight(t *testing.T) {
	w := settled(t, 1, db)
	claim := w.core.claims["data-db-0"]
	key := cluster.VolumeKey{ProviderID: claim.Provider, VolumeID: claim.VolumeID}
	w.core.Grown(Growth{Host: w.core.Hosts[0], Volumes: []GrowingVolume{{Name: claim.name, Key: key, Bytes: 64 << 20}}})
	w.setProviderUp(w.hosts[0], false)
	w.apply(edit(db, "64MiB", "128MiB"))
	if m := w.member("db-0"); m.Settled {
		t.Errorf("db-0 is %+v", m)
	}
}
