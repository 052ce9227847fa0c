package setup

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/serve/providerconfig"
	"github.com/stowage/stowage/packaging"
)

// providerTemplate takes JSON values.
const providerTemplate = `{
  "type": "org.apache.mesos.rp.local.storage",
  "name": "local",
  "default_reservations": [{"type": "DYNAMIC", "role": %s}],
  "storage": {
    "plugin": {
      "type": "io.stowage.local",
      "name": "local",
      "containers": [{
        "services": ["CONTROLLER_SERVICE", "NODE_SERVICE"],
        "command": {
          "shell": false,
          "value": %s,
          "arguments": %s
        },
        "resources": [
          {"name": "cpus", "type": "SCALAR", "scalar": {"value": 0.5}},
          {"name": "mem", "type": "SCALAR", "scalar": {"value": 512}}
        ]
      }]
    }
  }
}
`

// addProvider gives a host its first provider and profile. From then on they are the operator's, and never rewritten.
func (p *Plan) addProvider() error {
	root := p.request.Root
	if exists(root.profilesFile()) {
		p.keep(root.profilesFile(), "the disk profiles")
	} else {
		p.add(File{Path: root.profilesFile(), Purpose: "the disk profile default", content: packaging.Profiles, mode: public},
			never)
	}
	pool := p.request.Pool
	if pool == "" {
		pool = root.poolDir()
	}
	path, text := filepath.Join(root.providersDir(), "local.json"), p.providerConfig(pool)
	if found := providerconfig.NewDir(root.providersDir()).Read(); exists(root.providersDir()) &&
		len(found.Configs)+len(found.Problems) > 0 {
		p.keep(root.providersDir(), "the providers that the host has")
		if old, _ := os.ReadFile(path); string(old) != text && (p.request.Pool != "" || p.request.Capacity != 0) {
			return fmt.Errorf("--pool and --capacity shape only a host's first provider: edit the config in %s",
				root.providersDir())
		}
		return nil
	}
	if strings.HasPrefix(pool+"/", filepath.Clean(p.WorkDir)+"/") {
		return fmt.Errorf("the pool %s is in the agent's work directory, and a reset of the agent would delete it: "+
			"give --pool another place", pool)
	}
	p.newProvider = true
	p.add(File{Path: path, Purpose: "a provider with its pool in " + pool, content: []byte(text), mode: public}, never)
	_, err := providerconfig.Parse(path, []byte(text))
	return err
}

func (p *Plan) providerConfig(pool string) string {
	arguments := []string{"stowage", "plugin", "--pool", pool}
	if p.request.Capacity != 0 {
		arguments = append(arguments, "--capacity", size.Exact(p.request.Capacity))
	}
	return fmt.Sprintf(providerTemplate, toJSON(p.Config.Role), toJSON(p.request.Binary), toJSON(arguments))
}

func toJSON[T string | []string](value T) []byte {
	text, _ := json.Marshal(value) // Strings always have a JSON form.
	return text
}
