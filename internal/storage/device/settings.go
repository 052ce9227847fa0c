package device

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/spec/drivegroup"
)

const (
	settingsFormat                   = 1
	settingsBucket checkpoint.Bucket = "host"
	settingsKey                      = "settings"
)

// settings are what operators have told this host. The store has them as one record, in JSON.
type settings struct {
	Format int      `json:"format"`
	Labels []string `json:"labels"`
	// Groups are in the order in which they were created, and choose devices in that order.
	Groups []group `json:"groups"`
	// Released are the IDs of devices that groups leave alone until one is applied again.
	Released []string `json:"released"`
}

type group struct {
	Spec    drivegroup.Spec `json:"spec"`
	Created time.Time       `json:"created"`
}

func (s settings) clone() settings {
	return settings{settingsFormat, slices.Clone(s.Labels), slices.Clone(s.Groups), slices.Clone(s.Released)}
}

func (s settings) groupIndex(name string) int {
	return slices.IndexFunc(s.Groups, func(g group) bool { return g.Spec.Name == name })
}

func loadSettings(store *checkpoint.Store) (s settings, err error) {
	err = store.Scan(settingsBucket, func(_ string, value []byte) error {
		err := json.Unmarshal(value, &s)
		if s.Format > settingsFormat {
			return fmt.Errorf(
				"the drive groups and labels have format %d, from a newer Stowage; this one reads format %d",
				s.Format, settingsFormat)
		}
		return err
	})
	if err != nil {
		return settings{}, err
	}
	return s, nil
}

// current returns a copy of the settings, or why they are unknown.
func (m *Manager) current() (settings, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.settings.clone(), m.settingsErr
}

// save replaces the settings. The caller has the turn.
func (m *Manager) save(s settings) error {
	err := checkpoint.CommitJSON(m.store, settingsBucket, settingsKey, s)
	m.mu.Lock()
	defer m.mu.Unlock()
	if err != nil {
		m.settingsErr = fmt.Errorf(
			"cannot save the drive groups and labels; mend the disk, then run stowage reload: %w", err)
		return m.settingsErr
	}
	m.settings = s
	return nil
}
