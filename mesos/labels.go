package mesos

import (
	"maps"
	"slices"
)

// LabelsOf turns a map into labels sorted by key. An empty map gives nil,
// because Mesos tells absent labels from an empty list of them.
func LabelsOf(entries map[string]string) *Labels {
	if len(entries) == 0 {
		return nil
	}
	labels := &Labels{}
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		labels.Labels = append(labels.Labels, &Label{Key: new(key), Value: new(entries[key])})
	}
	return labels
}

// Map is the reverse of LabelsOf. Of two labels with one key, the last wins.
func (l *Labels) Map() map[string]string {
	if len(l.GetLabels()) == 0 {
		return nil
	}
	entries := make(map[string]string, len(l.GetLabels()))
	for _, label := range l.GetLabels() {
		entries[label.GetKey()] = label.GetValue()
	}
	return entries
}

// Get returns the value of the first label with the key, or "".
func (l *Labels) Get(key string) string {
	for _, label := range l.GetLabels() {
		if label.GetKey() == key {
			return label.GetValue()
		}
	}
	return ""
}
