package plugin

import (
	"os"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stowage/stowage/internal/testkit/looptest"
	"google.golang.org/grpc/codes"
)

func TestMountOptionsMeanWhatTheyDoForMount(t *testing.T) {
	r := newRig(t, false)
	id, target := r.newPublished("v", "", 8*mib)
	must(t, r.unpublish(id))
	mounted := func() string { return looptest.Run(t, "findmnt", "--noheadings", "--output", "OPTIONS", target) }
	for _, options := range []string{
		"defaults", "ro,defaults", "ro,rw", "nofail,_netdev,noauto,x-systemd.automount,comment=a", "users", "user,exec",
		"group", "noatime,atime", "strictatime,nostrictatime", "lazytime", "lazytime,nolazytime,norelatime", "sync,dirsync,commit=9",
	} {
		must(t, r.publishAt(id, "", target, options))
		got := mounted()
		must(t, r.unpublish(id))
		r.waitForNoLoops()
		must(t, os.Mkdir(target, 0o700))
		looptest.Run(t, "mount", "-n", "-o", "loop,noinit_itable,"+options, r.imagePath(id), target)
		want := mounted()
		looptest.Run(t, "umount", "-n", target)
		r.waitForNoLoops()
		if got != want {
			t.Errorf("%s gives %s, and with mount %s", options, got, want)
		}
	}
}

func TestOptionsThatCannotBeHonouredMakeNoVolume(t *testing.T) {
	r := newRig(t, true)
	for _, option := range []string{"bind", "noatime,remount", "rshared", "offset=4096", "X-mount.subdir=a", "-o ro", "noatime, nodev", "ro"} {
		request := createRequest("v", "", mib)
		request.VolumeCapabilities = []*csi.VolumeCapability{capability("", option)}
		_, err := r.CreateVolume(t.Context(), request)
		wantCode(t, err, codes.InvalidArgument)
	}
	const context = `context="u:r:t:s0:c1,ro,c2"`
	if o, err := parseMountOptions([]string{context}); err != nil || o != (mountOptions{data: context}) {
		t.Errorf("got %+v, %v", o, err)
	}
}
