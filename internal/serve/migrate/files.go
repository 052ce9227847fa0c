package migrate

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/internal/serve/migrate/builtinpb"
	"github.com/stowage/stowage/mesos"
)

const (
	latestLink   = "latest"
	maxFileBytes = 256 << 20
)

// home is the built-in's directory for one provider ID. The ID is empty if it has none on this agent.
type home struct {
	agentID, providerID string
	// parent holds a directory for each provider ID, and the link to the latest.
	parent string
}

func (p Provider) findHome() (h home, err error) {
	agents := filepath.Join(p.WorkDir.Work(), "meta", "slaves")
	if h.agentID, err = readLatest(agents); err != nil || h.agentID == "" {
		return h, err
	}
	h.parent = filepath.Join(agents, h.agentID, "resource_providers", p.Config.Info.GetType(), p.Config.Info.GetName())
	h.providerID, err = readLatest(h.parent)
	return h, err
}

// readLatest takes only the link's last part, since the work directory may have moved since it was made.
func readLatest(dir string) (string, error) {
	target, err := os.Readlink(filepath.Join(dir, latestLink))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	name := filepath.Base(target)
	if info, err := os.Stat(filepath.Join(dir, name)); err != nil || !info.IsDir() || !filepath.IsLocal(name) ||
		name == "." {
		return "", fmt.Errorf("%s points to %s, which is no directory beside it", filepath.Join(dir, latestLink), target)
	}
	return name, nil
}

func (h home) dir() string        { return filepath.Join(h.parent, h.providerID) }
func (h home) state() string      { return filepath.Join(h.dir(), "resource_provider.state") }
func (h home) operations() string { return filepath.Join(h.dir(), "operations") }

// draft is the state that a hand-back has written. It is in force once Stowage has no store.
func (h home) draft() string { return h.state() + ".handed-back" }

// imported names the copy of a state file that was taken over.
func (h home) imported(content []byte) string {
	digest := sha256.Sum256(content)
	return fmt.Sprintf("%s.taken-over.%x", h.state(), digest[:8])
}

func (h home) has(path string) bool { return h.providerID != "" && !absent(path) }

func (p Provider) pluginDir(kind string) string {
	return filepath.Join(p.WorkDir.Plugin(p.Config.Info.GetStorage().GetPlugin()), kind)
}

// readFile gives nothing for a file that is absent, which to Mesos is the same as an empty one.
func readFile(path string) ([]byte, error) {
	switch info, err := os.Stat(path); {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular() || info.Size() > maxFileBytes:
		return nil, fmt.Errorf("%s is not a regular file of at most %d MiB", path, maxFileBytes>>20)
	}
	return os.ReadFile(path)
}

func subdirectories(dir string) (names []string, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.IsDir() {
			names = append(names, entry.Name())
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return names, err
}

func damaged(path string, cause error) error {
	return fmt.Errorf("%s is damaged, and is left as it is: %w", path, cause)
}

// nextRecord splits off a length in the host's byte order, and that many bytes.
func nextRecord(content []byte) (record, rest []byte, whole bool) {
	const prefix = 4
	if len(content) < prefix || uint64(binary.NativeEndian.Uint32(content)) > uint64(len(content)-prefix) {
		return nil, nil, false
	}
	end := prefix + int(binary.NativeEndian.Uint32(content))
	return content[prefix:end], content[end:], true
}

func decodeSingle(content []byte, m proto.Message) error {
	encoded, rest, whole := nextRecord(content)
	switch {
	case !whole:
		return fmt.Errorf("it ends after %d bytes, in the middle of its record", len(content))
	case len(rest) > 0:
		return fmt.Errorf("%d bytes follow its record", len(rest))
	}
	return proto.Unmarshal(encoded, m)
}

// decodeState leaves every resource in the current reservation format.
func decodeState(content []byte) (*builtinpb.ProviderState, error) {
	state := &builtinpb.ProviderState{}
	if len(content) == 0 {
		return state, nil
	}
	if err := decodeSingle(content, state); err != nil {
		return nil, err
	}
	return state, protorange.Range(state.ProtoReflect(), func(values protopath.Values) error {
		if m, ok := values.Index(-1).Value.Interface().(protoreflect.Message); ok {
			if r, ok := m.Interface().(*mesos.Resource); ok {
				r.Reservations = r.Upgraded().Reservations
				r.Role, r.Reservation = nil, nil
			}
		}
		return nil
	})
}

// acknowledges reports whether an operation.updates file has the acknowledgement of a status.
// As in Mesos, a torn last record was never written.
func acknowledges(content []byte, status *mesos.UUID) (bool, error) {
	for offset := 0; ; {
		encoded, rest, whole := nextRecord(content[offset:])
		if !whole {
			return false, nil
		}
		entry := &builtinpb.StatusRecord{}
		if err := proto.Unmarshal(encoded, entry); err != nil {
			return false, fmt.Errorf("the record at byte %d: %w", offset, err)
		}
		if entry.GetType() == builtinpb.StatusRecord_ACK && bytes.Equal(entry.GetUuid().GetValue(), status.GetValue()) {
			return true, nil
		}
		offset = len(content) - len(rest)
	}
}

func (h home) acknowledged(op *mesos.Operation) (bool, error) {
	path := filepath.Join(h.operations(), op.GetUuid().Text(), "operation.updates")
	content, err := readFile(path)
	if err != nil {
		return false, err
	}
	acknowledged, err := acknowledges(content, op.GetLatestStatus().GetUuid())
	if err != nil {
		return false, damaged(path, err)
	}
	return acknowledged, nil
}

// decodeVolume reads the volume.state in the directory of that name.
func decodeVolume(dirName string, content []byte) (*record.Volume, error) {
	id, err := url.QueryUnescape(dirName)
	if again, _ := mesos.VolumeDirName(id); err != nil || again != dirName || !utf8.ValidString(id) {
		return nil, errors.New("its directory's name is not an encoded volume ID")
	}
	v := &record.BuiltinVolume{}
	if err := decodeSingle(content, v); err != nil {
		return nil, err
	}
	if v.GetState() < record.State_CREATED || v.GetState() > record.State_NODE_UNSTAGE || v.GetVolumeCapability() == nil {
		return nil, errors.New("it has no known state, or no capability")
	}
	// The built-in does not record whether a volume was imported, or ever had a task before a DESTROY_DISK began.
	return &record.Volume{
		Id:              id,
		State:           v.GetState(),
		Class:           &record.Class{Capability: v.GetVolumeCapability(), Parameters: v.GetParameters()},
		Context:         v.GetVolumeContext(),
		PublishContext:  v.GetPublishContext(),
		BootId:          v.GetBootId(),
		PublishRequired: v.GetNodePublishRequired(),
		MayHoldData:     true,
		Imported:        true,
	}, nil
}

func (p Provider) volumeFile(dirName string) string {
	return filepath.Join(p.pluginDir("volumes"), dirName, "volume.state")
}

func (p Provider) readVolumes() (volumes []*record.Volume, err error) {
	names, err := subdirectories(p.pluginDir("volumes"))
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		content, err := readFile(p.volumeFile(name))
		if err != nil {
			return nil, err
		} else if len(content) == 0 {
			continue
		}
		v, err := decodeVolume(name, content)
		if err != nil {
			return nil, damaged(p.volumeFile(name), err)
		}
		volumes = append(volumes, v)
	}
	return volumes, nil
}
