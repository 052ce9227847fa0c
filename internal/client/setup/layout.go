// Package setup makes a host part of a cluster: its provider, its certificates, its config and its units.
//
// Init and Join look at the host and return a Plan. Nothing changes until that is written and started.
package setup

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/stowage/stowage/internal/client/config"
)

const (
	serveUnit     = "stowage.service"
	schedulerUnit = "stowage-scheduler.service"

	DefaultPort          = 5055
	DefaultSchedulerPort = 5056
)

// Root is the absolute directory that stands for / in every path that setup writes.
type Root string

func (r Root) path(parts ...string) string { return filepath.Join(string(r), filepath.Join(parts...)) }

func (r Root) ConfigFile() string   { return r.path(config.SystemPath) }
func (r Root) masterFile() string   { return r.path("etc/stowage/master") }
func (r Root) providersDir() string { return r.path("etc/stowage/providers") }
func (r Root) profilesFile() string { return r.path("etc/stowage/profiles.json") }
func (r Root) settingsFile() string { return r.path("etc/default/stowage") }
func (r Root) poolDir() string      { return r.path("var/lib/stowage/pool") }
func (r Root) schedulerDir() string { return r.path("var/lib/stowage-scheduler") }

// authorityFile holds the authority's key with its certificate, so that one write makes both.
func (r Root) authorityFile() string { return r.path("etc/stowage/pki/authority.key") }
func (r Root) caFile() string        { return r.path("etc/stowage/pki/ca.pem") }

// holder names the files of a certificate.
type holder string

const (
	forHost      holder = "host"
	forAdmin     holder = "admin"
	forScheduler holder = "scheduler"
)

func (r Root) certFile(h holder) string { return r.path("etc/stowage/pki", string(h)+".pem") }
func (r Root) keyFile(h holder) string  { return r.path("etc/stowage/pki", string(h)+".key") }

// dropIn sorts before the override.conf of systemctl edit, which therefore wins.
func (r Root) dropIn(unit string) string {
	return r.path("etc/systemd/system", unit+".d/10-setup.conf")
}

// restartMark exists from before a unit's settings change until it has been started with them.
func (r Root) restartMark(unit string) string { return r.path("etc/stowage", ".restart-"+unit) }

// Config returns the host's config, which is empty before the first setup.
func (r Root) Config() (config.Config, error) {
	c, err := config.Read(r.ConfigFile())
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return c, err
}

// exists takes a path that cannot be looked at to be there.
func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}
