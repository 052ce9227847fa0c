package vm

import (
	"testing"
)

const (
	registry = "localhost:5000"
	// The units that the packages bring are masked. Without securityfs, Docker needs no tools for AppArmor.
	startDocker = `echo '{version: 0.1, http: {addr: "127.0.0.1:5000"}, storage: {filesystem: {rootdirectory: /srv/registry}}}' >/root/registry.yml
		umount /sys/kernel/security
		systemd-run --unit registry docker-registry serve /root/registry.yml
		systemd-run --unit dockerd --property Type=notify --property Delegate=true --property TimeoutStartSec=5m \
			dockerd --bridge=none --iptables=false`
	agentWithDocker = "MESOS_CONTAINERIZERS=docker,mesos\nMESOS_DOCKER_REGISTRY=http://" + registry + "\n"

	setFromRegistry = `kind: StatefulSet
name: pulled
image: ` + registry + `/database
volumeClaimTemplates: [{name: data, size: 16MiB, path: /var/lib/postgresql/data}]
`
)

func TestVolumesWithTheDockerContainerizerAndARegistry(t *testing.T) {
	h := startHost(t)
	h.makeImage("database", databaseConfig, databaseFiles)
	h.Run(startDocker)
	h.Run("docker load --input " + images + "/database.tar; rm " + images + "/database.tar; " +
		"docker tag database " + registry + "/database")
	h.Await("docker push " + registry + "/database")
	h.WriteFile(agentSettings, agentWithDocker)
	h.Run("systemctl restart mesos-agent")
	h.awaitReady()

	h.InstallProgram("./e2e/vm/sharer")
	h.Run("stowage volume create v --size 16MiB")
	const sharer = "sharer -docker " + registry + "/database "
	h.Run(sharer + "RW root 'test -e /.dockerenv && echo kept > $MESOS_SANDBOX/data/f'")
	h.Run(sharer + "RW root 'grep kept $MESOS_SANDBOX/data/f'")
	h.Expect("cat "+h.path("v")+"/f", "kept")
	h.Await("! findmnt -rno TARGET | grep ^" + workDir + "/")
	h.Run("stowage volume rm --purge v")
	h.Await("test -z \"$(losetup --all)\"")

	// Sets run in the Mesos containerizer, which pulls the image itself.
	h.apply(setFromRegistry)
	h.Expect("cat "+h.Await("ls "+h.path("data-pulled-0")+"/starts"), "/work")
	h.expectHealthy()
}
