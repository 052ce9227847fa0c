package worker

import (
	"os"
	"time"

	"github.com/stowage/stowage/internal/base/backoff"
)

// deletionPatience is how long links stay away from a work directory that is not yet empty.
// Links that came back during an rm -rf would make it fail.
const deletionPatience = 10 * time.Second

// keepLinks brings back the links of a work directory that was deleted. Whatever needs one sooner restores it by itself.
func (d *daemon) keepLinks() {
	var missingSince time.Time
	var lastFailure string
	for backoff.Sleep(d.lifetime, configPoll) == nil {
		if !d.WorkDir.LinksMissing() {
			missingSince = time.Time{}
			continue
		}
		if missingSince.IsZero() {
			missingSince = time.Now()
		}
		if entries, _ := os.ReadDir(d.WorkDir.Work()); len(entries) > 0 && time.Since(missingSince) < deletionPatience {
			continue
		}
		if err := d.WorkDir.RestoreLinks(); err == nil {
			d.Log.Infof("Made the links in %s again", d.WorkDir)
		} else if err.Error() != lastFailure {
			lastFailure = err.Error()
			d.Log.WithError(err).Errorf("Cannot make the links in %s again", d.WorkDir)
		}
	}
}
