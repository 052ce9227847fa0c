// Package config is the file from which commands take the master and their credentials.
package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/stowage/stowage/internal/base/document"
)

// SystemPath is the config of a whole host.
const SystemPath = "/etc/stowage/config.yaml"

// Config has a key for each flag that it can stand in for.
type Config struct {
	Master         string `json:"master,omitempty"`
	Role           string `json:"role,omitempty"`
	Principal      string `json:"principal,omitempty"`
	Admin          string `json:"admin,omitempty"`
	CAFile         string `json:"ca-file,omitempty"`
	CertFile       string `json:"cert-file,omitempty"`
	KeyFile        string `json:"key-file,omitempty"`
	CredentialFile string `json:"credential-file,omitempty"`
	TokenFile      string `json:"token-file,omitempty"`
	AdminCAFile    string `json:"admin-ca-file,omitempty"`
	AdminCertFile  string `json:"admin-cert-file,omitempty"`
	AdminKeyFile   string `json:"admin-key-file,omitempty"`
	AdminTokenFile string `json:"admin-token-file,omitempty"`
	Setup          Setup  `json:"setup,omitzero"`
}

// Setup is what stowage init or join was told, so that a second run needs no flags.
type Setup struct {
	Host          string `json:"host,omitempty"`
	Address       string `json:"address,omitempty"`
	Port          uint16 `json:"port,omitempty"`
	SchedulerPort uint16 `json:"scheduler-port,omitempty"`
	WorkDir       string `json:"work-dir,omitempty"`
	JWTSecretKey  string `json:"jwt-secret-key,omitempty"`
}

// Files returns the fields that name files.
func (c *Config) Files() []*string {
	return []*string{
		&c.CAFile, &c.CertFile, &c.KeyFile, &c.CredentialFile, &c.TokenFile,
		&c.AdminCAFile, &c.AdminCertFile, &c.AdminKeyFile, &c.AdminTokenFile, &c.Setup.JWTSecretKey,
	}
}

// Find returns the path of the user's config, or else of the host's, or "" if this user can read neither.
func Find() string {
	paths := []string{SystemPath}
	if dir, err := os.UserConfigDir(); err == nil {
		paths = []string{filepath.Join(dir, "stowage", "config.yaml"), SystemPath}
	}
	for _, path := range paths {
		if unix.Access(path, unix.R_OK) == nil {
			return path
		}
	}
	return ""
}

// Read takes a relative path in the file to start at the file's directory.
func Read(path string) (Config, error) {
	data, err := document.ReadFile(path)
	if err != nil {
		return Config{}, fmt.Errorf("cannot read the config: %w", err)
	}
	var c Config
	if text, err := document.Text(path, data); err != nil || onlyComments(text) {
		return c, err
	}
	doc, err := document.ParseOne(path, data)
	if err == nil {
		err = doc.RefuseEmpty()
	}
	if err == nil {
		err = doc.DecodeStrict(&c)
	}
	for _, file := range c.Files() {
		if *file = strings.TrimPrefix(*file, "file://"); *file != "" && !filepath.IsAbs(*file) {
			*file = filepath.Join(filepath.Dir(path), *file)
		}
	}
	return c, err
}

func onlyComments(text string) bool {
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			return false
		}
	}
	return true
}

// WithoutForbidden leaves out the secrets that this user may not read. A host's config names root's keys, and other
// users still get all that needs none.
func (c Config) WithoutForbidden() Config {
	forbidden := func(path string) bool {
		return path != "" && errors.Is(unix.Access(path, unix.R_OK), fs.ErrPermission)
	}
	if forbidden(c.CertFile) || forbidden(c.KeyFile) {
		c.CertFile, c.KeyFile = "", ""
	}
	if forbidden(c.AdminCertFile) || forbidden(c.AdminKeyFile) {
		c.AdminCertFile, c.AdminKeyFile = "", ""
	}
	for _, file := range []*string{&c.CredentialFile, &c.TokenFile, &c.AdminTokenFile} {
		if forbidden(*file) {
			*file = ""
		}
	}
	return c
}
