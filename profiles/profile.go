package profiles

import (
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/mesos"
)

// Profile is what a volume is made with. Its parts are shared, and must not be changed.
type Profile struct {
	Capability *mesos.VolumeCapability
	Parameters map[string]string
}

// Equal reports whether two profiles make the same volumes.
func (p Profile) Equal(other Profile) bool {
	return proto.Equal(p.normal().Capability, other.normal().Capability) && maps.Equal(p.Parameters, other.Parameters)
}

// normal drops an empty fs_type, which to CSI is the same as none.
func (p Profile) normal() Profile {
	if mount := p.Capability.GetMount(); mount != nil && mount.FsType != nil && mount.GetFsType() == "" {
		p.Capability = proto.CloneOf(p.Capability)
		p.Capability.GetMount().FsType = nil
	}
	return p
}

// Provider names a resource provider.
type Provider struct {
	Type string `json:"type"`
	Name string `json:"name"`
}

// Definition is a profile with the providers that it is for: those of PluginType, or else those listed.
type Definition struct {
	Profile
	PluginType string
	Providers  []Provider
	// Revision must rise for a name that has been seen to take another meaning.
	Revision uint32
}

// Selects reports whether the profile is for a provider.
func (d Definition) Selects(info *mesos.ResourceProviderInfo) bool {
	if d.PluginType != "" {
		return d.PluginType == info.GetStorage().GetPlugin().GetType()
	}
	return slices.Contains(d.Providers, Provider{Type: info.GetType(), Name: info.GetName()})
}

// Matrix is a set of profiles by name: the content of one document.
type Matrix map[string]Definition
