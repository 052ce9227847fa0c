package launcher

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/internal/base/durable"
	"github.com/stowage/stowage/internal/core/workdir"
	"github.com/stowage/stowage/mesos"
)

const (
	infoFile     = "container.info"
	endpointLink = "endpoint"
	// envFile is Stowage's own: a digest of Options.Env, absent when that is empty.
	envFile = "stowage.env"
	// bootFile is Stowage's own too: the boot in which it last launched the container.
	bootFile = "stowage.boot"

	socketDirPrefix = "mesos-csi-"
	socketName      = "endpoint.sock"
	maxSocketPath   = 107
)

// files is a container's directory, csi/TYPE/NAME/containers/ID, and what it should hold.
type files struct {
	dir    string
	config *mesos.CSIPluginContainerInfo
	env    map[string]string
}

func recordedContainers(workDir workdir.Dir) (recorded []files) {
	// Only a malformed pattern makes Glob fail.
	dirs, _ := fs.Glob(os.DirFS(workDir.Plugins()), "*/*/containers/*")
	for _, dir := range dirs {
		recorded = append(recorded, files{dir: filepath.Join(workDir.Plugins(), dir)})
	}
	return recorded
}

func (f files) id() string { return filepath.Base(f.dir) }

func (f files) path(name string) string { return filepath.Join(f.dir, name) }

// adoptable returns the socket of a container that was launched as it would be now.
func (f files) adoptable() (socket string, ok bool) {
	record, _ := os.ReadFile(f.path(infoFile))
	digest, _ := os.ReadFile(f.path(envFile))
	launched, err := decodeInfo(record)
	if err != nil || !proto.Equal(canonical(launched), canonical(f.config)) || !bytes.Equal(digest, f.envDigest()) {
		return "", false
	}
	return f.socket()
}

func (f files) launchedBefore(bootID string) bool {
	launchedIn, err := os.ReadFile(f.path(bootFile))
	return err == nil && string(launchedIn) != bootID
}

// socket follows the link, unless it leads to a directory that another user made in its place.
func (f files) socket() (string, bool) {
	dir, err := filepath.EvalSymlinks(f.path(endpointLink))
	if err != nil {
		return "", false
	}
	info, err := os.Stat(dir)
	if err != nil || !info.IsDir() {
		return "", false
	}
	owner := int(info.Sys().(*syscall.Stat_t).Uid)
	return filepath.Join(dir, socketName), owner == 0 || owner == os.Geteuid() || owner == f.pluginUser()
}

func (f files) pluginUser() int {
	if name := f.config.GetCommand().GetUser(); name != "" {
		if account, err := user.Lookup(name); err == nil {
			if uid, err := strconv.Atoi(account.Uid); err == nil {
				return uid
			}
		}
	}
	return os.Geteuid()
}

func (f files) envDigest() []byte {
	if len(f.env) == 0 {
		return nil
	}
	return fmt.Appendf(nil, "1 %x\n", sha256.Sum256(fmt.Appendf(nil, "%q", f.env)))
}

// prepare records a container that is about to be launched, and returns a free path for its socket.
func (f files) prepare(endpoints, bootID string) (string, error) {
	socket, ok := f.adoptable()
	if !ok {
		var err error
		if socket, err = f.record(endpoints); err != nil {
			return "", err
		}
	}
	if err := os.Remove(socket); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	return socket, os.WriteFile(f.path(bootFile), []byte(bootID), 0o600)
}

func (f files) record(endpoints string) (string, error) {
	if err := f.remove(); err != nil {
		return "", err
	}
	record, err := encodeInfo(f.config)
	if err != nil {
		return "", err
	}
	if err := durable.MkdirAll(f.dir, 0o755); err != nil {
		return "", err
	}
	if len(f.env) > 0 {
		if err := durable.WriteFile(f.path(envFile), f.envDigest(), 0o600); err != nil {
			return "", err
		}
	}
	dir, err := makeSocketDir(endpoints)
	if err != nil {
		return "", err
	}
	if uid := f.pluginUser(); os.Geteuid() == 0 && uid != 0 {
		err = os.Chown(dir, uid, -1)
	}
	if err = errors.Join(err, os.Symlink(dir, f.path(endpointLink))); err != nil {
		return "", errors.Join(err, os.Remove(dir))
	}
	return filepath.Join(dir, socketName), durable.WriteFile(f.path(infoFile), record, 0o600)
}

// makeSocketDir prefers the state directory, which no cleaner of old files visits, if a plugin can bind so long a path.
func makeSocketDir(endpoints string) (string, error) {
	const randomDigits = "4294967295"
	for _, parent := range []string{endpoints, os.TempDir(), "/tmp"} {
		if len(filepath.Join(parent, socketDirPrefix+randomDigits, socketName)) > maxSocketPath {
			continue
		}
		if err := os.MkdirAll(parent, 0o755); err != nil {
			return "", err
		}
		resolved, err := filepath.EvalSymlinks(parent)
		if err != nil {
			return "", err
		}
		if len(filepath.Join(resolved, socketDirPrefix+randomDigits, socketName)) <= maxSocketPath {
			return os.MkdirTemp(resolved, socketDirPrefix)
		}
	}
	return "", errors.New("no directory has a path short enough for the plugin's socket")
}

// remove deletes the container's files and its socket's directory. It never descends.
func (f files) remove() error {
	if socket, ok := f.socket(); ok && strings.HasPrefix(filepath.Base(filepath.Dir(socket)), socketDirPrefix) {
		_ = removeShallow(filepath.Dir(socket)) // what a plugin keeps in subdirectories there is its own
	}
	return removeShallow(f.dir)
}

func removeShallow(dir string) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		err = errors.Join(err, os.Remove(filepath.Join(dir, entry.Name())))
	}
	return errors.Join(err, os.Remove(dir))
}

// encodeInfo writes Mesos' checkpoint record: a length in the host's byte order, then the message.
func encodeInfo(config *mesos.CSIPluginContainerInfo) ([]byte, error) {
	message, err := proto.Marshal(config)
	return append(binary.NativeEndian.AppendUint32(nil, uint32(len(message))), message...), err
}

func decodeInfo(record []byte) (*mesos.CSIPluginContainerInfo, error) {
	if len(record) < 4 || int64(binary.NativeEndian.Uint32(record)) != int64(len(record)-4) {
		return nil, errors.New("the record is cut short")
	}
	config := &mesos.CSIPluginContainerInfo{}
	return config, proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(record[4:], config)
}

// canonical removes the differences that mean nothing: the reservation format, and defaults that are spelled out.
func canonical(config *mesos.CSIPluginContainerInfo) *mesos.CSIPluginContainerInfo {
	config = proto.CloneOf(config)
	for i, resource := range config.Resources {
		config.Resources[i] = resource.Upgraded()
	}
	if command := config.Command; command != nil {
		command.Shell = new(command.GetShell())
		for _, uri := range command.Uris {
			uri.Extract = new(uri.GetExtract())
		}
		for _, variable := range command.GetEnvironment().GetVariables() {
			variable.Type = variable.GetType().Enum()
		}
	}
	return config
}
