package plugin

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/stowage/stowage/internal/base/document"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/profiles"
)

// CheckProfile says what in a profile this plugin cannot honour, if anything.
func CheckProfile(profile profiles.Profile) error {
	capability := (&record.Class{Capability: profile.Capability}).CSI().Capability
	_, accessErr := accessOf(capability)
	_, optionsErr := parseMountOptions(capability.GetMount().GetMountFlags())
	_, layoutErr := parseLayout(profile.Parameters)
	err := cmp.Or(accessErr, optionsErr, layoutErr)
	for _, key := range slices.Sorted(maps.Keys(profile.Parameters)) {
		if !slices.Contains(profileParameters, key) {
			err = cmp.Or(err,
				fmt.Errorf("the parameter %.80q has no effect: the only ones are %s", key, strings.Join(profileParameters, ", ")))
		} else if profile.Parameters[key] == "" {
			err = cmp.Or(err, fmt.Errorf("the parameter %s is empty: name a drive group, or leave it out", key))
		}
	}
	if err != nil {
		return fmt.Errorf("with the built-in plugin, %w", err)
	}
	return nil
}

// CheckProfiles checks those of a document's profiles that select this plugin by its type.
func CheckProfiles(doc *document.Document, matrix profiles.Matrix) error {
	for _, name := range slices.Sorted(maps.Keys(matrix)) {
		if err := CheckProfile(matrix[name].Profile); err != nil && matrix[name].PluginType == Name {
			return doc.Errorf("profile_matrix."+name, "%v", err)
		}
	}
	return nil
}

// CheckProfilesOf checks the profiles that select a provider, if it has this plugin.
func CheckProfilesOf(info *mesos.ResourceProviderInfo, matrices []profiles.Matrix) error {
	if info.GetStorage().GetPlugin().GetType() != Name {
		return nil
	}
	for _, matrix := range matrices {
		for _, name := range slices.Sorted(maps.Keys(matrix)) {
			if err := CheckProfile(matrix[name].Profile); err != nil && matrix[name].Selects(info) {
				return fmt.Errorf("profile %q: %w", name, err)
			}
		}
	}
	return nil
}
