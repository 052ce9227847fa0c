package nfs

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/uuid"

	"github.com/stowage/stowage/internal/base/durable"
	"github.com/stowage/stowage/internal/spec/nfsspec"
)

// StateDir is where a server keeps what its clients need in order to resume: under the agent's work
// directory, which outlives the sandbox. On a volume, clients could read and change it.
func StateDir(s nfsspec.Settings, sandbox string) (string, error) {
	cut := strings.LastIndex(sandbox, "/slaves/")
	if cut < 0 {
		return "", fmt.Errorf(
			"%s is not a sandbox under an agent's work directory: the scheduler starts NFS servers, after stowage apply",
			sandbox)
	}
	return filepath.Join(sandbox[:cut]+"/", "stowage", "nfs", s.Name+"@"+url.PathEscape(s.Role)), nil
}

// serverRecord is server.json in the state directory.
type serverRecord struct {
	Format   int       `json:"format"`
	Identity uuid.UUID `json:"identity"`
}

const stateFormat = 1

// loadIdentity returns the server's identity, which it draws at its first start.
func loadIdentity(dir string) (uuid.UUID, error) {
	path := filepath.Join(dir, "server.json")
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		if data, err = json.Marshal(serverRecord{Format: stateFormat, Identity: uuid.New()}); err == nil {
			err = durable.WriteFile(path, data, 0o600)
		}
	}
	if err != nil {
		return uuid.Nil, err
	}
	var record serverRecord
	switch err := json.Unmarshal(data, &record); {
	case record.Format > stateFormat:
		return uuid.Nil, fmt.Errorf("%s has format %d, from a newer Stowage; this one reads format %d",
			path, record.Format, stateFormat)
	case err != nil || record.Identity == uuid.Nil:
		return uuid.Nil, fmt.Errorf(
			"%s is damaged: remove it to start with a new identity, under which clients cannot reclaim their locks",
			path)
	}
	return record.Identity, nil
}
