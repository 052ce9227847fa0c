package plugin

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/stowage/stowage/csiclient"
	"github.com/stowage/stowage/internal/base/durable"
	"github.com/stowage/stowage/internal/base/unixsock"
	"github.com/stowage/stowage/internal/storage/pooldir"
	"github.com/stowage/stowage/internal/testkit/looptest"
	"github.com/stowage/stowage/internal/testkit/testenv"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
)

// remembered gives a rig a host that remembers its pool.
func remembered(r *rig) *rig {
	r.config.KnownPools = pooldir.RegistryIn(r.dir)
	r.restart()
	return r
}

// serve returns a client of the plugin, which has shaken hands if it could.
func (r *rig) serve() *csiclient.Client {
	socket := r.dir + "/csi.sock"
	listener, err := unixsock.Listen(socket)
	must(r.t, err)
	ctx, stop := context.WithCancel(context.Background())
	served := make(chan error)
	go func() { served <- r.Serve(ctx, listener) }()
	client := csiclient.New(
		csiclient.Options{Endpoints: csiclient.Endpoints{Controller: "unix://" + socket, Node: "unix://" + socket}})
	r.t.Cleanup(func() {
		stop()
		must(r.t, errors.Join(client.Close(), <-served))
	})
	_ = client.Probe(ctx)
	return client
}

func wantMissing(t *testing.T, client *csiclient.Client, id string) {
	t.Helper()
	testenv.Eventually(t, "the pool to be missed", func() bool {
		err := client.Probe(t.Context())
		return err != nil && !strings.Contains(err.Error(), errChanged.Error())
	})
	_, listErr := client.ListVolumes(t.Context())
	_, createErr := client.CreateVolume(t.Context(), "new", 2*mib, csiclient.Class{Capability: capability("")})
	_, identityErr := client.Identity(t.Context(), id)
	for _, err := range []error{listErr, createErr, identityErr, client.DeleteVolume(t.Context(), id)} {
		if wantCode(t, err, codes.Unavailable); !strings.Contains(err.Error(), "is missing") {
			t.Errorf("got %v", err)
		}
	}
}

func wantBack(t *testing.T, client *csiclient.Client, id string) {
	t.Helper()
	testenv.Eventually(t, "the pool to be back", func() bool { return client.Probe(t.Context()) == nil })
	if identity, err := client.Identity(t.Context(), id); err != nil || string(identity) != "mine" {
		t.Fatalf("got %q (%v)", identity, err)
	}
}

func TestMissingPoolIsNeverMadeAnew(t *testing.T) {
	for name, standIn := range map[string]func(*testing.T, *rig){
		"nothing":            func(*testing.T, *rig) {},
		"a bare mount point": func(t *testing.T, r *rig) { must(t, os.Mkdir(r.config.Pool, 0o755)) },
		"another pool": func(t *testing.T, r *rig) {
			other := startRig(t, r.dir, Config{Pool: r.config.Pool + ".other", Directories: true})
			other.newVolume("theirs", "", mib)
			must(t, errors.Join(other.Close(), os.Rename(other.config.Pool, r.config.Pool)))
		},
	} {
		for _, running := range []bool{false, true} {
			t.Run(name, func(t *testing.T) {
				r := remembered(newRig(t, true))
				id := r.newVolume("v", "", mib)
				must(t, r.setIdentity(id, "mine"))
				var client *csiclient.Client
				if running {
					client = r.serve()
				}
				must(t, os.Rename(r.config.Pool, r.dir+"/away"))
				standIn(t, r)
				tree := func() string { return looptest.Run(t, "sh", "-c", `find "$0" | sort`, r.config.Pool) }
				before := tree()
				if !running {
					r.restart()
					client = r.serve()
				}
				if wantMissing(t, client, id); tree() != before {
					t.Errorf("the pool's path now has:\n%s", tree())
				}
				must(t, errors.Join(os.RemoveAll(r.config.Pool), os.Rename(r.dir+"/away", r.config.Pool)))
				wantBack(t, client, id)
			})
		}
	}
}

func TestPoolOnAFailedDiskIsLetGoAndComesBack(t *testing.T) {
	r, slot := smallRig(t, 32*mib, 16*mib)
	id := remembered(r).newVolume("v", "", 4*mib)
	must(t, r.setIdentity(id, "mine"))
	client, disk := r.serve(), r.dir+"/disk"
	looptest.CutPower(t, disk)
	testenv.Eventually(t, "the plugin to let go of the disk", func() bool {
		return client.Probe(t.Context()) != nil && unix.Unmount(disk, 0) == nil
	})
	wantMissing(t, client, id)
	testenv.Eventually(t, "the disk to mount", func() bool { return unix.Mount(slot.Path, disk, "ext4", 0, "") == nil })
	wantBack(t, client, id)
}

func TestStartingAfreshOnPurpose(t *testing.T) {
	r := remembered(newRig(t, true))
	id := r.newVolume("v", "", mib)
	must(t, os.RemoveAll(r.config.Pool))
	r.restart()
	client := r.serve()
	wantMissing(t, client, id)
	_, note, _ := strings.Cut(client.Probe(t.Context()).Error(), "start afresh, delete ")
	must(t, os.Remove(strings.Fields(note)[0]))
	if volumes, err := client.ListVolumes(t.Context()); err != nil || len(volumes) > 0 {
		t.Errorf("listed %v (%v)", volumes, err)
	}
}

func TestPoolFromAnotherHostTakesThePlaceOfAnEmptyOne(t *testing.T) {
	r, other := remembered(newRig(t, true)), newRig(t, true)
	r.tearDown(r.newVolume("passing", "", mib))
	id := other.newVolume("v", "", mib)
	must(
		t,
		errors.Join(other.setIdentity(id, "mine"), other.Close(), r.Close(), os.RemoveAll(r.config.Pool),
			os.Rename(other.config.Pool, r.config.Pool)),
	)
	r.restart()
	wantBack(t, r.serve(), id)
}

func TestStoreIsRestoredUnderARunningPlugin(t *testing.T) {
	r := remembered(newRig(t, true))
	old, err := r.Plugin.dir.ReadStore()
	id := r.newVolume("v", "", mib)
	must(t, errors.Join(err, r.setIdentity(id, "mine")))
	client := r.serve()
	must(t, durable.WriteFile(r.Plugin.dir.Store(), old, 0o600))
	wantBack(t, client, id)
	if can, err := client.Capabilities(t.Context()); err != nil || !can.KeepsIdentity || !can.DeleteErases {
		t.Errorf("got %+v (%v)", can, err)
	}
}
