package providerconfig

import (
	"fmt"
	"strings"
	"testing"
)

func TestAnImageIsRefusedWhereItWouldUnmountVolumes(t *testing.T) {
	const config = `{type: org.apache.mesos.rp.local.storage, name: a, storage: {plugin: {type: b,
  endpoints: [{csi_service: NODE_SERVICE, endpoint: "unix:///n"}],
  containers: [{services: [%s], container: {type: MESOS, mesos: {image: {type: DOCKER, docker: {name: csi}}}, volumes: [%s]}}]}}}`
	const shared = `{mode: RW, container_path: /m, source: {type: HOST_PATH,
  host_path: {path: /m, mount_propagation: {mode: BIDIRECTIONAL}}}}`
	for _, c := range []struct{ services, volumes, refusedAt string }{
		{"CONTROLLER_SERVICE", "", ""},
		{"CONTROLLER_SERVICE, NODE_SERVICE", "", "container.mesos.image"},
		{"CONTROLLER_SERVICE", shared, "container.volumes[0]"},
	} {
		_, err := Parse("a.yaml", fmt.Appendf(nil, config, c.services, c.volumes))
		if (err != nil) != (c.refusedAt != "") || !strings.Contains(fmt.Sprint(err), c.refusedAt) {
			t.Errorf("%+v: %v", c, err)
		}
	}
}
