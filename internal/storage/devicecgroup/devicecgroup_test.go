package devicecgroup

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/moby/sys/mountinfo"
	"github.com/prometheus/procfs"
)

const container = "/mesos/org-apache-mesos-rp-local-storage-local--io-stowage-local-local--CONTROLLER_SERVICE-NODE_SERVICE"

func v1(controller, path string) procfs.Cgroup {
	return procfs.Cgroup{HierarchyID: 1, Controllers: []string{controller}, Path: path}
}

func TestOnlyAPluginContainersDeviceCgroupIsLeft(t *testing.T) {
	for name, c := range map[string]struct {
		cgroups []procfs.Cgroup
		denied  bool
		want    string
	}{
		"v1":                  {[]procfs.Cgroup{v1("memory", container), v1("devices", container)}, true, "devices/mesos"},
		"v1, some allowed":    {[]procfs.Cgroup{v1("devices", container)}, false, "devices/mesos"},
		"v1, no isolator":     {[]procfs.Cgroup{v1("memory", container), v1("devices", "/system.slice")}, false, ""},
		"v1, systemd's limit": {[]procfs.Cgroup{v1("devices", "/system.slice/a.service"), {Path: container}}, true, ""},
		"v1, a task":          {[]procfs.Cgroup{v1("devices", "/mesos/5f1c0a52")}, true, ""},
		"v2":                  {[]procfs.Cgroup{{Path: container + "/leaf"}}, true, "unified/stowage-plugins"},
		"v2, no isolator":     {[]procfs.Cgroup{{Path: container + "/leaf"}}, false, ""},
		"v2, Docker's limit":  {[]procfs.Cgroup{{Path: "/system.slice/docker-5f1c.scope"}}, true, ""},
	} {
		t.Run(name, func(t *testing.T) {
			top, follows := t.TempDir(), false
			if err := errors.Join(os.MkdirAll(top+"/devices/mesos", 0o755), os.MkdirAll(top+"/memory/mesos", 0o755)); err != nil {
				t.Fatal(err)
			}
			dir, err := process{
				pid: 42, cgroups: c.cgroups, denied: c.denied, followParent: func() error { follows = true; return nil },
				mounts: []*mountinfo.Info{
					{FSType: "cgroup", VFSOptions: "rw,memory", Root: "/", Mountpoint: top + "/memory"},
					{FSType: "cgroup", VFSOptions: "rw,devices", Root: "/other", Mountpoint: top + "/part"},
					{FSType: "cgroup", VFSOptions: "rw,devices", Root: "/", Mountpoint: top + "/devices"},
					{FSType: "cgroup2", Root: "/", Mountpoint: top + "/unified"},
				},
			}.leave()
			if got := strings.TrimPrefix(dir, top+"/"); err != nil || got != c.want {
				t.Fatalf("went to %q, %v; want %q", got, err, c.want)
			}
			if pid, _ := os.ReadFile(filepath.Join(top, c.want, "cgroup.procs")); (string(pid) == "42") != (c.want != "") {
				t.Errorf("cgroup.procs holds %q", pid)
			}
			if follows != strings.HasPrefix(c.want, "unified") {
				t.Errorf("follows its parent: %t", follows)
			}
		})
	}
}

func TestACgroupThatCannotBeLeftIsExplained(t *testing.T) {
	_, err := process{cgroups: []procfs.Cgroup{v1("devices", container)}}.leave()
	if err == nil || !strings.Contains(err.Error(), "/mesos is not mounted") || !strings.Contains(err.Error(), "endpoints") {
		t.Errorf("got %v", err)
	}
}
