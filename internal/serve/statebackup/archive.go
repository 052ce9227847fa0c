package statebackup

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"time"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/storage/pooldir"
)

const (
	// largestStore keeps a false length from filling a disk.
	largestStore = 1 << 30
	largestNote  = 64 << 10
	// A tar file ends with two empty blocks.
	trailerBytes = 2 * 512
)

// Archive returns a tar file of every store. It refuses if one is damaged or missing, since that backup would replace a better one.
func (h Host) Archive(ctx context.Context) (archive []byte, names []string, err error) {
	stores, err := h.Stores()
	if err != nil {
		return nil, nil, err
	}
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, s := range stores {
		if err := s.archive(ctx, w); err != nil {
			return nil, nil, err
		}
		names = append(names, s.Name)
	}
	err = w.Close()
	return out.Bytes(), names, err
}

func (s Store) archive(ctx context.Context, w *tar.Writer) error {
	var content bytes.Buffer
	if err := s.read(ctx, func(store *checkpoint.Store) error {
		return errors.Join(s.walk(store, ignore), store.Backup(&content))
	}); err != nil {
		return err
	}
	if s.pool != nil {
		note, err := json.Marshal(s.pool)
		if err != nil {
			return err
		}
		if err := addFile(w, path.Join(path.Dir(s.Name), noteFileName), note); err != nil {
			return err
		}
	}
	return addFile(w, s.Name, content.Bytes())
}

func addFile(w *tar.Writer, name string, content []byte) error {
	if len(content) > largestStore {
		return errTooLarge(name)
	}
	if err := w.WriteHeader(&tar.Header{Name: name, Mode: 0o600, Size: int64(len(content)), ModTime: time.Now()}); err != nil {
		return err
	}
	_, err := w.Write(content)
	return err
}

func errTooLarge(name string) error {
	return fmt.Errorf("%s is larger than the limit of %s", name, size.Format(largestStore))
}

// unpacked is a store from an archive: checked, distrusted, and not yet in its place.
type unpacked struct {
	Store
	file string
}

// unpacker reads an archive into a scratch directory. No entry's name becomes a path by itself.
type unpacker struct {
	host    Host
	scratch string
	seen    map[string]bool
	notes   map[string]pooldir.Known
	stores  []unpacked
}

func (h Host) unpack(archive io.Reader, scratch string) ([]unpacked, error) {
	u := unpacker{host: h, scratch: scratch, seen: map[string]bool{}, notes: map[string]pooldir.Known{}}
	counted := &countingReader{Reader: archive}
	for r := tar.NewReader(counted); ; {
		before := counted.n
		header, err := r.Next()
		// The reader also takes a file that was cut between two entries for a whole one.
		if errors.Is(err, io.EOF) && counted.n-before >= trailerBytes && len(u.stores) > 0 {
			return u.stores, nil
		} else if err != nil {
			return nil, fmt.Errorf("it is not a whole archive of stowage state backup: %w", err)
		}
		if err := u.take(header, r); err != nil {
			return nil, err
		}
	}
}

type countingReader struct {
	io.Reader
	n int
}

func (c *countingReader) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	c.n += n
	return n, err
}

func (u *unpacker) take(header *tar.Header, content io.Reader) error {
	name := header.Name
	switch {
	case header.Typeflag != tar.TypeReg:
		return fmt.Errorf("it holds %q, which is not a plain file", name)
	case header.Size > largestStore:
		return errTooLarge(name)
	case u.seen[name]:
		return fmt.Errorf("it holds %q twice", name)
	}
	u.seen[name] = true
	if isOfPool(name, noteFileName) {
		return u.takeNote(name, content)
	}
	store, err := u.placeOf(name)
	if err != nil {
		return err
	}
	file, err := spool(u.scratch, content)
	if err == nil {
		err = store.prepare(file)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	u.stores = append(u.stores, unpacked{store, file})
	return nil
}

func (u *unpacker) takeNote(name string, content io.Reader) error {
	var known pooldir.Known
	note, err := io.ReadAll(io.LimitReader(content, largestNote))
	if err == nil {
		err = json.Unmarshal(note, &known)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	u.notes[path.Dir(name)] = known
	return nil
}

func (u *unpacker) placeOf(name string) (Store, error) {
	if isOfPool(name, storeFileName) {
		known, noted := u.notes[path.Dir(name)]
		if !noted {
			return Store{}, fmt.Errorf("it holds %q, and no %s before it", name, noteFileName)
		}
		return u.host.archivedPool(path.Dir(name), known)
	}
	store, found := u.host.storeNamed(name)
	if !found {
		return Store{}, fmt.Errorf("it holds %q, which is no store", name)
	}
	return store, nil
}

// prepare checks a copy of the store, and makes it safe to use.
func (s Store) prepare(file string) (err error) {
	store, err := checkpoint.Open(file)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, store.Close()) }()
	err = s.walk(store, ignore)
	if err == nil && s.Check != nil {
		err = s.Check(store)
	}
	if err == nil && s.Distrust != nil {
		err = s.Distrust(store)
	}
	return err
}
