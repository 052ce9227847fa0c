package profiles

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/stowage/stowage/internal/base/document"
	"github.com/stowage/stowage/mesos"
)

const (
	matrixKey         = "profile_matrix"
	maxMountFlagBytes = 4096
)

var filesystemName = regexp.MustCompile(`^[a-z0-9]+([._-][a-z0-9]+)*$`)

// file is the document. People's files are decoded with a message for the capability, and the store's with raw JSON.
type file[Capability any] struct {
	Matrix map[string]manifest[Capability] `json:"profile_matrix"`
}

type manifest[Capability any] struct {
	ByProvider *providerSelector `json:"resource_provider_selector,omitempty"`
	ByPlugin   *pluginSelector   `json:"csi_plugin_type_selector,omitempty"`
	Capability Capability        `json:"volume_capabilities"`
	Parameters map[string]string `json:"create_parameters,omitempty"`
	Revision   uint32            `json:"revision,omitempty"`
}

type providerSelector struct {
	Providers []Provider `json:"resource_providers"`
}

type pluginSelector struct {
	PluginType string `json:"plugin_type"`
}

func (m manifest[_]) definition(capability *mesos.VolumeCapability) Definition {
	d := Definition{Profile: Profile{Capability: capability, Parameters: m.Parameters}.normal(), Revision: m.Revision}
	if m.ByProvider != nil {
		d.Providers = m.ByProvider.Providers
	}
	if m.ByPlugin != nil {
		d.PluginType = m.ByPlugin.PluginType
	}
	return d
}

// Parse reads a document in JSON or YAML; name appears in its messages. One bad profile rejects all of it.
func Parse(name string, data []byte) (matrix Matrix, warnings []string, err error) {
	doc, err := document.ParseOne(name, data)
	if err != nil {
		return nil, nil, err
	}
	return fromDocument(doc)
}

func fromDocument(doc *document.Document) (Matrix, []string, error) {
	var f file[*mesos.VolumeCapability]
	warnings, err := doc.Decode(&f)
	if err != nil {
		return nil, warnings, err
	}
	if f.Matrix == nil && len(doc.Keys()) > 0 {
		// Refuse a missing or empty key. Reading the wrong file, or a misspelt key, as an empty set would withdraw
		// every pool.
		return nil, warnings, doc.Errorf(matrixKey,
			`this key is missing or empty; to have no profiles, write {"%s": {}}`, matrixKey)
	}
	matrix := Matrix{}
	for _, name := range slices.Sorted(maps.Keys(f.Matrix)) {
		m, path := f.Matrix[name], matrixKey+"."+name
		if name == "" {
			return nil, warnings, doc.Errorf(matrixKey, "a profile has an empty name")
		}
		if key, fault := faultOf(m); fault != "" {
			return nil, warnings, doc.Errorf(path+key, "%s", fault)
		}
		if m.Capability.AccessType == nil {
			warnings = append(
				warnings,
				doc.Errorf(path+".volume_capabilities", "with neither mount nor block, no disk can be made from this profile").
					Error(),
			)
		}
		if fs := m.Capability.GetMount().GetFsType(); fs != "" && !filesystemName.MatchString(fs) {
			warnings = append(warnings, doc.Errorf(path+".volume_capabilities.mount.fs_type",
				"%.40q goes to the plugin as it is, and Linux spells its filesystems like ext4 and xfs", fs).Error())
		}
		matrix[name] = m.definition(m.Capability)
	}
	return matrix, warnings, nil
}

// faultOf returns what is wrong with a manifest, and where within it.
func faultOf(m manifest[*mesos.VolumeCapability]) (key, fault string) {
	switch {
	case m.ByProvider == nil && m.ByPlugin == nil:
		return "", "a profile needs a csi_plugin_type_selector or a resource_provider_selector"
	case m.ByProvider != nil && m.ByPlugin != nil:
		return "", "give a csi_plugin_type_selector or a resource_provider_selector, not both"
	case m.ByPlugin != nil && m.ByPlugin.PluginType == "":
		return ".csi_plugin_type_selector", `the key "plugin_type" is missing or empty`
	case m.Capability == nil:
		return "", `the key "volume_capabilities" is missing`
	case m.Capability.GetAccessMode().GetMode() == mesos.VolumeCapability_AccessMode_UNKNOWN:
		return ".volume_capabilities.access_mode.mode", "name a mode, such as SINGLE_NODE_WRITER"
	}
	for i, provider := range m.definition(nil).Providers {
		key := fmt.Sprintf(".resource_provider_selector.resource_providers[%d]", i)
		if provider.Type == "" {
			return key, `the key "type" is missing or empty`
		}
		if provider.Name == "" {
			return key, `the key "name" is missing or empty`
		}
	}
	bytes := 0
	for _, flag := range m.Capability.GetMount().GetMountFlags() {
		bytes += len(flag)
	}
	if bytes > maxMountFlagBytes {
		return ".volume_capabilities.mount.mount_flags", fmt.Sprintf("the flags take %d bytes, and the limit is %d",
			bytes, maxMountFlagBytes)
	}
	return "", ""
}

// MarshalJSON writes the document in its normal form, which Mesos reads too.
func (m Matrix) MarshalJSON() ([]byte, error) {
	f := file[json.RawMessage]{Matrix: map[string]manifest[json.RawMessage]{}}
	for name, d := range m {
		capability, err := mesos.MarshalJSON(d.normal().Capability)
		if err != nil {
			return nil, err
		}
		out := manifest[json.RawMessage]{Capability: capability, Parameters: d.Parameters, Revision: d.Revision}
		if d.PluginType != "" {
			out.ByPlugin = &pluginSelector{d.PluginType}
		} else {
			out.ByProvider = &providerSelector{append([]Provider{}, d.Providers...)}
		}
		f.Matrix[name] = out
	}
	return json.Marshal(f)
}

// UnmarshalJSON reads what MarshalJSON wrote. It checks little: Parse is for what people write.
func (m *Matrix) UnmarshalJSON(data []byte) error {
	var f file[json.RawMessage]
	if err := json.Unmarshal(data, &f); err != nil {
		return err
	}
	*m = Matrix{}
	for name, in := range f.Matrix {
		capability := &mesos.VolumeCapability{}
		if err := mesos.UnmarshalJSON(in.Capability, capability); err != nil {
			return fmt.Errorf("profile %q: %w", name, err)
		}
		(*m)[name] = in.definition(capability)
	}
	return nil
}
