// Package providerconfig reads, checks and edits provider configs: Mesos' ResourceProviderInfo, one to a file.
package providerconfig

import (
	"bytes"
	"encoding/json"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/csiclient"
	"github.com/stowage/stowage/internal/base/document"
	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/mesos"
)

// ProviderType is the only type of provider that there is.
const ProviderType = "org.apache.mesos.rp.local.storage"

// Stowage's additions to the format, which Mesos ignores.
const (
	secretsKey  = "secret_files"
	capacityKey = "capacity"
)

// Config is one provider's configuration.
type Config struct {
	// Path is the file that it came from.
	Path string
	// Info is shown to anyone who may ask the master. It is shared: clone it before changing it.
	Info    *mesos.ResourceProviderInfo
	Secrets csiclient.SecretFiles
	// Capacity, unless it is 0, is the most that the volumes and snapshots may add up to.
	Capacity size.Bytes
	Warnings []string
}

// Parse reads a file that holds one config. The warnings come with an error too.
func Parse(name string, data []byte) (Config, error) {
	doc, err := document.ParseOne(name, data)
	if err != nil {
		return Config{Path: name}, err
	}
	return FromDocument(doc)
}

// FromDocument is Parse for a document that has been read.
func FromDocument(doc *document.Document) (Config, error) {
	c := Config{Path: doc.Name(), Info: &mesos.ResourceProviderInfo{}}
	var err error
	if c.Warnings, err = doc.Without(secretsKey).Without(capacityKey).DecodeProto(c.Info); err != nil {
		return c, err
	}
	if secrets := doc.At(secretsKey); secrets != nil {
		if err := decodeSecrets(secrets, &c.Secrets); err != nil {
			return c, err
		}
	}
	if capacity := doc.At(capacityKey); capacity != nil {
		if err := capacity.DecodeStrict(&c.Capacity); err != nil {
			return c, err
		} else if c.Capacity <= 0 {
			return c, doc.Errorf(capacityKey, "expected a size above zero, such as 500GiB")
		}
	}
	v := validator{doc: doc}
	v.provider(c.Info)
	c.Warnings = append(c.Warnings, v.warnings...)
	if v.err == nil {
		normalise(c.Info)
	}
	return c, v.err
}

func normalise(info *mesos.ResourceProviderInfo) {
	plugin := info.Storage.Plugin
	plugin.Name = new(plugin.GetName())
	for _, container := range plugin.Containers {
		for i, resource := range container.Resources {
			container.Resources[i] = resource.Upgraded()
		}
	}
}

// Key names the provider, as in its state directory and its metrics: TYPE.NAME.
func (c Config) Key() string { return c.Info.GetType() + "." + c.Info.GetName() }

// Vendor names the plugin, as in its disks: TYPE.NAME.
func (c Config) Vendor() string {
	plugin := c.Info.GetStorage().GetPlugin()
	return plugin.GetType() + "." + plugin.GetName()
}

// Equal reports whether two configs say the same, in whatever files and spelling.
func (c Config) Equal(other Config) bool {
	return proto.Equal(c.Info, other.Info) && c.Secrets == other.Secrets && c.Capacity == other.Capacity
}

// JSON is the config in its normal form, which Mesos reads too.
func (c Config) JSON() ([]byte, error) {
	compact, err := mesos.MarshalJSON(c.Info)
	if err != nil {
		return nil, err
	}
	if c.Secrets != (csiclient.SecretFiles{}) {
		secrets, err := json.Marshal(c.Secrets)
		if err != nil {
			return nil, err
		}
		compact = fmt.Appendf(bytes.TrimSuffix(compact, []byte("}")), ",%q:%s}", secretsKey, secrets)
	}
	if c.Capacity > 0 {
		compact = fmt.Appendf(bytes.TrimSuffix(compact, []byte("}")), ",%q:%q}", capacityKey, size.Exact(int64(c.Capacity)))
	}
	var out bytes.Buffer
	err = json.Indent(&out, append(compact, '\n'), "", "  ")
	return out.Bytes(), err
}
