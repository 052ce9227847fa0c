package providerconfig

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"

	"github.com/google/uuid"

	"github.com/stowage/stowage/internal/base/document"
	"github.com/stowage/stowage/internal/base/durable"
)

// ErrConflict marks an edit that does not fit the configs that exist.
var ErrConflict = errors.New("conflict")

// leftover matches what editors and package managers leave beside a file, and notes for people.
var leftover = regexp.MustCompile(
	`^[.#]|~$|(?i:^readme|\.(bak|old|orig|rej|save|tmp|sw[a-p]|disabled|example|md|(dpkg|ucf)-\w+|rpm(new|save|orig))$)`)

// Dir is a directory of configs. It remembers what it last read, so that a slip
// in an edit, or a second file with a provider's name, never stops that provider.
type Dir struct {
	path string

	mu      sync.Mutex
	inForce []Config
	// holders lists the files that define each key, those that lost to another included.
	holders map[string][]string
	// parsed has the valid files of the last read, by path. Parsing each one again every second would keep an idle host busy.
	parsed map[string]parsedFile
}

type parsedFile struct {
	content []byte
	config  Config
}

// Snapshot is the state of a Dir.
type Snapshot struct {
	// Configs are in force, in the order of their keys.
	Configs []Config
	// Problems has one message for each file that is not in force.
	Problems []string
}

func NewDir(path string) *Dir { return &Dir{path: path} }

// Read reads every file again.
func (d *Dir) Read() Snapshot {
	d.mu.Lock()
	defer d.mu.Unlock()
	snapshot, _ := d.read()
	return snapshot
}

func (d *Dir) read() (Snapshot, error) {
	entries, err := os.ReadDir(d.path)
	if err != nil {
		err = fmt.Errorf("cannot read the provider configs: %w", err)
		return Snapshot{Configs: slices.Clone(d.inForce), Problems: []string{err.Error()}}, err
	}
	var s Snapshot
	var incumbents, newcomers []Config
	earlier := d.parsed
	d.parsed = map[string]parsedFile{}
	for _, entry := range entries {
		path := filepath.Join(d.path, entry.Name())
		if info, err := os.Stat(path); leftover.MatchString(entry.Name()) || err == nil && !info.Mode().IsRegular() {
			continue
		}
		last := slices.IndexFunc(d.inForce, func(c Config) bool { return c.Path == path })
		switch c, err := d.readFile(path, earlier[path]); {
		case err != nil && last >= 0:
			s.Problems = append(s.Problems, err.Error()+" (its last good version stays in force)")
			incumbents = append(incumbents, d.inForce[last])
		case err != nil:
			s.Problems = append(s.Problems, err.Error())
		case last >= 0 && d.inForce[last].Key() == c.Key() && d.inForce[last].Vendor() == c.Vendor():
			incumbents = append(incumbents, c)
		default:
			newcomers = append(newcomers, c)
		}
	}
	d.holders = map[string][]string{}
	for _, c := range slices.Concat(incumbents, newcomers) {
		d.holders[c.Key()] = append(d.holders[c.Key()], c.Path)
		s.admit(c)
	}
	d.keepDisplaced(&s, newcomers)
	slices.SortFunc(s.Configs, func(a, b Config) int { return cmp.Compare(a.Key(), b.Key()) })
	d.inForce = slices.Clone(s.Configs)
	return s, nil
}

func (d *Dir) readFile(path string, file parsedFile) (Config, error) {
	content, err := document.ReadFile(path)
	if err == nil && (file.content == nil || !bytes.Equal(content, file.content)) {
		file.content = content
		file.config, err = Parse(path, content)
	}
	if err == nil {
		d.parsed[path] = file
	}
	return file.config, err
}

func (s *Snapshot) admit(c Config) {
	if err := Clash(c, s.Configs); err != nil {
		s.Problems = append(s.Problems, fmt.Sprintf("%s: %v", c.Path, err))
		return
	}
	s.Configs = append(s.Configs, c)
}

// keepDisplaced keeps the last version of a file that was edited into a clash.
func (d *Dir) keepDisplaced(s *Snapshot, newcomers []Config) {
	for _, last := range d.inForce {
		samePath := func(c Config) bool { return c.Path == last.Path }
		if slices.ContainsFunc(newcomers, samePath) && !slices.ContainsFunc(s.Configs, samePath) &&
			Clash(last, s.Configs) == nil {
			s.Configs = append(s.Configs, last)
			d.holders[last.Key()] = append(d.holders[last.Key()], last.Path)
		}
	}
}

// ReadFile reads one config.
func ReadFile(path string) (Config, error) {
	data, err := document.ReadFile(path)
	if err != nil {
		return Config{Path: path}, err
	}
	return Parse(path, data)
}

// Clash says why a config cannot run beside others.
func Clash(c Config, others []Config) error {
	for _, other := range others {
		if other.Key() == c.Key() {
			return fmt.Errorf("the provider %q is already defined in %s", c.Info.GetName(), other.Path)
		}
		// Both would keep their volumes' mounts and states in one directory.
		if other.Vendor() == c.Vendor() {
			return fmt.Errorf(
				"the plugin %s already belongs to the provider in %s: give this one another storage.plugin.name",
				c.Vendor(), other.Path)
		}
	}
	return nil
}

// edit runs change with the config that has the key, if any, and all others.
func (d *Dir) edit(key string, change func(current *Config, others []Config) (bool, error)) (changed bool, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	s, err := d.read()
	if err != nil {
		return false, err
	}
	var current *Config
	if i := slices.IndexFunc(s.Configs, func(c Config) bool { return c.Key() == key }); i >= 0 {
		current = new(s.Configs[i])
		s.Configs = slices.Delete(s.Configs, i, i+1)
	}
	return change(current, s.Configs)
}

// Add writes a new config. Adding one that is there already changes nothing; a different one of that name is ErrConflict.
func (d *Dir) Add(c Config) (changed bool, err error) {
	if err := durable.MkdirAll(d.path, 0o755); err != nil {
		return false, err
	}
	return d.edit(c.Key(), func(current *Config, others []Config) (bool, error) {
		if current != nil && current.Equal(c) {
			return false, nil
		}
		if current != nil {
			return false, fmt.Errorf("%w: the provider %q exists with another config, in %s: update it instead",
				ErrConflict, c.Info.GetName(), current.Path)
		}
		path := filepath.Join(d.path, c.Key()+".json")
		if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
			path = filepath.Join(d.path, c.Key()+"."+uuid.NewString()+".json")
		}
		return write(path, c, others)
	})
}

// Update overwrites the file of a provider that exists; for one that does not, it is ErrConflict.
func (d *Dir) Update(c Config) (changed bool, err error) {
	return d.edit(c.Key(), func(current *Config, others []Config) (bool, error) {
		if current == nil {
			return false, fmt.Errorf("%w: there is no provider %q to update: add it instead", ErrConflict, c.Info.GetName())
		}
		if onDisk, err := ReadFile(current.Path); err == nil && onDisk.Equal(c) {
			return false, nil
		}
		path, err := filepath.EvalSymlinks(current.Path)
		if err != nil {
			path = current.Path
		}
		return write(path, c, others)
	})
}

func write(path string, c Config, others []Config) (bool, error) {
	if err := Clash(c, others); err != nil {
		return false, fmt.Errorf("%w: %w", ErrConflict, err)
	}
	data, err := c.JSON()
	if err == nil {
		err = durable.WriteFile(path, data, 0o600)
	}
	return err == nil, err
}

// Remove deletes every file that defines the provider with the key. That there is none is no error.
func (d *Dir) Remove(key string) (changed bool, err error) {
	return d.edit(key, func(*Config, []Config) (bool, error) {
		// The file in force goes last, so that a crash promotes no twin.
		for _, path := range slices.Backward(d.holders[key]) {
			if slices.ContainsFunc(d.inForce, func(c Config) bool { return c.Path == path && c.Key() != key }) {
				continue
			}
			if err := durable.Remove(path); err != nil {
				return false, err
			}
		}
		return len(d.holders[key]) > 0, nil
	})
}
