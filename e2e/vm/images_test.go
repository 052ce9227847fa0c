package vm

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/testkit/vm"
)

// makeImage puts an image of busybox in the agent's registry, as docker save would write it. The script runs in the
// image's root, and config is the image's configuration.
func (h host) makeImage(name, config, script string) {
	h.t.Helper()
	h.Run(fmt.Sprintf(`cd $(mktemp -d); id=$(echo %[1]s | sha256sum | cut -c-64)
		mkdir -p $id root/{bin,etc,tmp,work}
		cp /bin/busybox root/bin/; cp /etc/{passwd,group} root/etc/; chroot root /bin/busybox --install -s /bin
		(cd root; %[3]s)
		tar -C root -cf $id/layer.tar .
		printf '{"id": "%%s", "config": %%s}' $id %[2]s > $id/json
		printf '{"%[1]s": {"latest": "%%s"}}' $id > repositories
		tar -cf %[4]s/%[1]s.tar repositories $id`, name, vm.Quote(config), script, images))
}

// Each member notes where it started. The image's own directory for the data must stay hidden by the volume.
const (
	databaseConfig = `{"WorkingDir": "/work", "Env": ["PATH=/bin"],
		"Entrypoint": ["/bin/sh", "-c", "pwd >> /var/lib/postgresql/data/starts; exec sleep 3600"]}`
	databaseFiles = "mkdir -p var/lib/postgresql/data srv/real; ln -s /srv/real linked"

	setsWithImages = `kind: StatefulSet
name: stock
image: database
user: nobody
volumeClaimTemplates: [{name: data, size: 16MiB, path: /var/lib/postgresql/data}]
---
kind: StatefulSet
name: absolute
image: database
command: pwd >> /var/lib/postgresql/data/starts; exec sleep 3600
volumeClaimTemplates: [{name: data, size: 16MiB, path: /var/lib/postgresql/data}]
---
kind: StatefulSet
name: relative
image: database
command: echo $OLDPWD >> data/starts; exec sleep 3600
healthCheck: {command: test -s data/starts, interval: 30s, timeout: 2m}
volumeClaimTemplates: [{name: data, size: 16MiB}]
`
	setThroughALink = `kind: StatefulSet
name: linked
image: database
command: echo lost > /linked/data/f; exec sleep 3600
volumeClaimTemplates: [{name: data, size: 16MiB, path: /linked/data}]
`
)

func TestSetsWithAnImageKeepTheirData(t *testing.T) {
	h := startHost(t)
	h.makeImage("database", databaseConfig, databaseFiles)
	h.apply(setsWithImages)
	for _, set := range []string{"stock", "absolute", "relative"} {
		starts := h.path("data-"+set+"-0") + "/starts"
		h.Await("test -s " + starts)
		h.Run("stowage restart " + set + "-0")
		h.Await("test $(wc -l < " + starts + ") -gt 1")
		h.Expect("cat "+starts, "/work\n/work")
		h.Run("stowage rm --yes " + set)
	}

	// Mesos follows the image's link on the host, and mounts the volume there. The command's data would be thrown away.
	h.Run("mkdir /srv/real")
	h.WriteFile("/root/linked.yaml", setThroughALink)
	h.Run("stowage apply -f /root/linked.yaml")
	h.Await("grep -rs --include stderr 'is not the volume' " + workDir + "/slaves")
	h.Run("stowage rm --yes linked")
	h.expectHealthy()
}

const pluginWithImage = `type: org.apache.mesos.rp.local.storage
name: boxed
storage:
  plugin:
    type: test.boxed
    containers:
      - services: [CONTROLLER_SERVICE]
        command: {value: exec /bin/stowage plugin --directories --pool /tmp/pool --capacity 1GiB}
        container: {type: MESOS, mesos: {image: {type: DOCKER, docker: {name: plugin}}}}
        resources: &resources
          - {name: cpus, type: SCALAR, scalar: {value: 0.1}}
          - {name: mem, type: SCALAR, scalar: {value: 128}}
      - services: [NODE_SERVICE]
        command: {value: exec stowage plugin --directories --pool /var/lib/stowage/boxed --capacity 1GiB}
        resources: *resources
`

// Mesos unmounts the old root as it enters an image. If that root is shared, the host's mounts go with it.
func TestAPluginWithAnImageLeavesVolumesMounted(t *testing.T) {
	h := startHost(t)
	w := h.startWriter("root")
	h.makeImage("plugin", `{"Env": ["PATH=/bin"]}`, "cp /usr/bin/stowage bin/")

	h.WriteFile("/root/node.yaml",
		strings.Replace(pluginWithImage, "[CONTROLLER_SERVICE]", "[CONTROLLER_SERVICE, NODE_SERVICE]", 1))
	h.Run("! stowage provider add /root/node.yaml 2>/root/refusal && grep 'NODE_SERVICE' /root/refusal")

	h.WriteFile("/root/boxed.yaml", pluginWithImage)
	h.Run("stowage provider add /root/boxed.yaml")
	h.Await("(stowage status || true) | grep 'boxed  *ready'")
	h.Run("test ! -e /tmp/pool; ls " + workDir + "/provisioner/containers/*/backends/*/scratch/*/upperdir/tmp/pool")
	w.expectWriting(1)
}
