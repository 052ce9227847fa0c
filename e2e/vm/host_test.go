package vm

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/testkit/testenv"
	"github.com/stowage/stowage/internal/testkit/vm"
)

const (
	version       = "99.0"
	workDir       = "/var/lib/mesos"
	stateDir      = workDir + ".stowage"
	agentSettings = "/etc/default/mesos-agent"
	// images is the agent's registry: a directory of archives.
	images = "/srv/images"
)

// The daemons are not restarted, so that an abort fails the test.
const (
	masterUnit = `[Service]
ExecStart=%s --ip=127.0.0.1 --hostname=localhost --work_dir=/var/lib/mesos-master --quorum=1 --registry_store_timeout=5mins

[Install]
WantedBy=multi-user.target
`
	agentUnit = `[Unit]
After=network.target mesos-master.service

[Service]
Environment=LIBPROCESS_IP=127.0.0.1 MESOS_ISOLATION=filesystem/linux,docker/runtime,cgroups/all
Environment=MESOS_DOCKER_REGISTRY=` + images + `
EnvironmentFile=-` + agentSettings + `
ExecStart=%s --master=127.0.0.1:5050 --ip=127.0.0.1 --hostname=node1 --work_dir=` + workDir + ` \
  --launcher_dir=%s --launcher=linux \
  --image_providers=docker --docker_store_dir=/var/lib/mesos-images \
  --resources=cpus:4;mem:3072;disk:1024 --registration_backoff_factor=10ms --executor_registration_timeout=5mins \
  --executor_reregistration_timeout=15secs
Delegate=true

[Install]
WantedBy=multi-user.target
`
)

// host is a machine that is set up as a production host is: Mesos and Stowage's package, under systemd.
type host struct {
	*vm.Machine
	t *testing.T
}

const (
	// setUpByHand follows the manual's steps for a host, and enables the scheduler.
	setUpByHand = `cp /usr/share/stowage/examples/local.json /etc/stowage/providers/
		cp /usr/share/stowage/examples/profiles.json /etc/stowage/
		systemctl enable --now stowage stowage-scheduler`
	// ready succeeds once there are a provider, its pool and the scheduler.
	ready = `stowage pool ls | grep default && stowage status && stowage ps | grep 'scheduler.* running'`
)

// startHost returns a host that is ready for volumes and sets.
func startHost(t *testing.T) host {
	t.Helper()
	return startWith(t, mesosStage(t), vm.Stage{
		Name:   "stowage",
		Files:  map[string]string{"/tmp/stowage.deb": vm.Package(t, version)},
		Script: "dpkg --install /tmp/stowage.deb; " + setUpByHand,
		Ready:  ready,
	})
}

func startWith(t *testing.T, stages ...vm.Stage) host {
	t.Helper()
	return asHost(t, vm.Start(t, stages...))
}

// asHost has the machine show its state if the test fails.
func asHost(t *testing.T, m *vm.Machine) host {
	h := host{m, t}
	t.Cleanup(func() {
		if t.Failed() {
			state, _ := h.Try("set +e; exec 2>&1; stowage ps; stowage volume ls; stowage doctor; " +
				"systemctl --failed; find " + workDir + "/ -name stderr -size +0 | xargs -r ls -t | head -4 | xargs -r tail")
			t.Log(state)
		}
	})
	return h
}

// mesosStage starts a master and an agent.
func mesosStage(t *testing.T) vm.Stage {
	t.Helper()
	if vm.MesosPrefix() == "" {
		t.Skip("skipped, because it needs a VM with real Mesos: run make test-vm with MESOS_PREFIX")
	}
	return vm.Stage{
		Name: "mesos",
		Files: map[string]string{
			// Without the module, Mesos copies each image in place of an overlay.
			"/etc/modules-load.d/overlay.conf": "overlay\n",
			"/etc/systemd/system/mesos-master.service": fmt.Sprintf(masterUnit,
				inMesos(t, "sbin/mesos-master", "bin/mesos-master")),
			"/etc/systemd/system/mesos-agent.service": fmt.Sprintf(agentUnit,
				inMesos(t, "sbin/mesos-agent", "bin/mesos-agent"),
				filepath.Dir(inMesos(t, "libexec/mesos/mesos-executor", "libexec/mesos-executor"))),
		},
		Script: "modprobe overlay; mkdir -p " + images + "; systemctl enable --now mesos-master mesos-agent",
		Ready:  `curl -s 127.0.0.1:5050/slaves | grep '"active":true'`,
	}
}

// inMesos returns the first of the paths that the installation has.
func inMesos(t *testing.T, paths ...string) string {
	t.Helper()
	for _, path := range paths {
		path = filepath.Join(vm.MesosPrefix(), path)
		if _, err := os.Stat(path); err == nil {
			return path
		}
	}
	t.Fatalf("%s has none of %q", vm.MesosPrefix(), paths)
	return ""
}

func (h host) awaitReady() {
	h.t.Helper()
	h.Await(ready)
}

// expectHealthy checks that doctor finds no error, and that neither master nor agent has ended since the boot.
func (h host) expectHealthy() {
	h.t.Helper()
	h.Expect("systemctl is-active mesos-master mesos-agent", "active\nactive")
	h.Await("stowage doctor")
}

func (h host) apply(spec string) {
	h.t.Helper()
	h.WriteFile("/root/spec.yaml", spec)
	h.Run("stowage apply -f /root/spec.yaml --wait --timeout 4m")
}

// onVolume is the command that runs a script in a task that has the volume at data.
func onVolume(volume, script string, flags ...string) string {
	return fmt.Sprintf("stowage run --timeout 4m -v %s:data %s -- sh -ec %s", volume, vm.Quote(flags...), vm.Quote(script))
}

func (h host) decode(into any, script string) {
	h.t.Helper()
	testenv.Must(h.t, json.Unmarshal([]byte(h.Run(script)), into))
}

func (h host) volumes() (volumes []cluster.Volume) {
	h.t.Helper()
	h.decode(&volumes, "stowage volume ls -o json")
	return volumes
}

// path returns where a volume is mounted on the host.
func (h host) path(name string) string {
	h.t.Helper()
	for _, v := range h.volumes() {
		if v.Name == name && v.Path != "" {
			return v.Path
		}
	}
	h.t.Fatalf("no volume %s is mounted", name)
	return ""
}

// pid returns a unit's main process.
func (h host) pid(unit string) string {
	h.t.Helper()
	return h.Run("systemctl show --value --property MainPID " + unit)
}

// writer is a set's member that notes each of its starts, and keeps appending to a file.
type writer struct {
	host
	dir string
}

func (h host) startWriter(user string) writer {
	h.t.Helper()
	h.apply(`kind: StatefulSet
name: writer
user: ` + user + `
command: echo start >> data/starts; sync data/starts data; while echo line >> data/log; do sleep 1; done
volumeClaimTemplates:
  - {name: data, size: 32MiB}
`)
	w := writer{h, h.path("data-writer-0")}
	w.expectWriting(1)
	return w
}

// awaitStart waits until the member has started that often, and writes.
func (w writer) awaitStart(starts int) {
	w.t.Helper()
	w.Await(fmt.Sprintf("test $(wc -l < %s/starts) -ge %d", w.dir, starts))
	w.expectWriting(starts)
}

// expectWriting checks that the member writes to its volume now, and how often it has started.
func (w writer) expectWriting(starts int) {
	w.t.Helper()
	before := w.Await(fmt.Sprintf("mountpoint -q %s && stat -c %%s %[1]s/log", w.dir))
	w.Await(fmt.Sprintf("test $(stat -c %%s %s/log) -gt %s", w.dir, before))
	w.Expect("cat "+w.dir+"/starts", strings.TrimSpace(strings.Repeat("start\n", starts)))
}
