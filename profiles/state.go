package profiles

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/stowage/stowage/checkpoint"
)

// The bucket's records, in format 1. All but the first are a Matrix in JSON.
const (
	bucket checkpoint.Bucket = "profiles"

	formatKey   = "format"
	documentKey = "document" // the last good document
	groupPrefix = "group/"   // what Define was given, by group
	seenPrefix  = "seen/"    // each name ever seen, without its selector

	formatVersion = "1"
)

// state is what is stored. It is replaced, never changed, so readers need no lock.
type state struct {
	// sets holds the document and the groups, under their records' keys.
	sets map[string]Matrix
	seen Matrix
}

func loadState(store *checkpoint.Store) (state, error) {
	records := map[string][]byte{}
	err := store.Scan(bucket, func(key string, value []byte) error {
		records[key] = bytes.Clone(value)
		return nil
	})
	if err != nil {
		return state{}, err
	}
	if format := string(records[formatKey]); len(records) > 0 && format != formatVersion {
		return state{}, fmt.Errorf("the stored profiles have format %q, and this version reads only format %s",
			format, formatVersion)
	}
	delete(records, formatKey)
	s := state{sets: map[string]Matrix{}, seen: Matrix{}}
	for key, value := range records {
		var matrix Matrix
		if err := json.Unmarshal(value, &matrix); err != nil {
			return state{}, fmt.Errorf("the stored profiles are %w: record %q: %w", checkpoint.ErrDamaged, key, err)
		}
		if strings.HasPrefix(key, seenPrefix) {
			maps.Copy(s.seen, matrix)
		} else {
			s.sets[key] = matrix
		}
	}
	return s, nil
}

// redefinition returns the first name to which a matrix gives another meaning without a higher revision.
func (s state) redefinition(matrix Matrix) (name, complaint string) {
	for _, name := range slices.Sorted(maps.Keys(matrix)) {
		if before, seen := s.seen[name]; seen && !before.Equal(matrix[name].Profile) &&
			matrix[name].Revision <= before.Revision {
			return name, fmt.Sprintf(
				`this name was first defined as %s and may not change: restore that, use a new name, or add "revision": %d to change it for new volumes`,
				describe(before.Profile), uint64(before.Revision)+1)
		}
	}
	return "", ""
}

func describe(p Profile) string {
	words := []string{"no access type"}
	if mount := p.Capability.GetMount(); mount != nil {
		words = slices.Concat([]string{strings.TrimSpace("mount " + mount.GetFsType())}, mount.GetMountFlags())
	} else if p.Capability.GetBlock() != nil {
		words = []string{"block"}
	}
	words = append(words, p.Capability.GetAccessMode().GetMode().String())
	for _, key := range slices.Sorted(maps.Keys(p.Parameters)) {
		words = append(words, key+"="+p.Parameters[key])
	}
	return "(" + strings.Join(words, ", ") + ")"
}

// change gathers the next state, and the writes that store it.
type change struct {
	state
	writes []checkpoint.Write
	err    error
}

func (s state) begin() *change {
	return &change{state: state{sets: maps.Clone(s.sets), seen: maps.Clone(s.seen)}}
}

func (c *change) encode(matrix Matrix) []byte {
	encoded, err := json.Marshal(matrix)
	if err != nil {
		c.err = err
	}
	return encoded
}

func (c *change) remember(name string, d Definition) {
	if before, seen := c.seen[name]; seen && before.Equal(d.Profile) && before.Revision >= d.Revision {
		return
	}
	c.seen[name] = Definition{Profile: d.Profile, Revision: d.Revision}
	c.writes = append(c.writes,
		checkpoint.Write{Bucket: bucket, Key: seenKey(name), Value: c.encode(Matrix{name: c.seen[name]})})
}

// seenKey hashes the name, so that the key is short however long the name is.
func seenKey(name string) string { return fmt.Sprintf("%s%x", seenPrefix, sha256.Sum256([]byte(name))) }

// replace puts a matrix in force under a key; nil withdraws what is there.
func (c *change) replace(key string, matrix Matrix) {
	before, existed := c.sets[key]
	if matrix == nil {
		if existed {
			delete(c.sets, key)
			c.writes = append(c.writes, checkpoint.Write{Bucket: bucket, Key: key})
		}
		return
	}
	if encoded := c.encode(matrix); !existed || !bytes.Equal(encoded, c.encode(before)) {
		c.sets[key] = matrix
		c.writes = append(c.writes, checkpoint.Write{Bucket: bucket, Key: key, Value: encoded})
	}
	for name, d := range matrix {
		c.remember(name, d)
	}
}
