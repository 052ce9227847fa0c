package checkpoint

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	bolt "go.etcd.io/bbolt"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func contents(s *Store) (map[string]string, error) {
	all := map[string]string{}
	return all, s.Walk(func(bucket Bucket, key string, value []byte) error {
		all[string(bucket)+"/"+key] = string(value)
		return nil
	})
}

// filled returns a closed store of several pages, and what it holds.
func filled(t *testing.T) (path string, want map[string]string) {
	path, want = filepath.Join(t.TempDir(), "deep", "state.db"), map[string]string{}
	s, err := Open(path)
	must(t, err)
	for round := range 3 {
		var writes []Write
		for n := range 60 {
			w := Write{Bucket: Bucket(fmt.Sprint("b", n%2)), Key: fmt.Sprint("key-", n)}
			name := string(w.Bucket) + "/" + w.Key
			if delete(want, name); (n+round)%7 > 0 {
				want[name] = strings.Repeat(fmt.Sprint(round), n*5)
				w.Value = []byte(want[name])
			}
			writes = append(writes, w)
		}
		must(t, s.Commit(writes...))
	}
	must(t, s.Close())
	return path, want
}

func TestWhatIsCommittedIsThereAfterReopening(t *testing.T) {
	path, want := filled(t)
	s, err := Open(path)
	must(t, err)
	defer s.Close()
	if err := s.Commit(Write{"b0", "half", []byte("x")}, Write{"_meta", "format", []byte("9")}); err == nil {
		t.Error("a write to the store's own bucket was taken")
	}
	if got, err := contents(s); err != nil || !maps.Equal(got, want) {
		t.Errorf("got %d records (%v), want %d", len(got), err, len(want))
	}
	if _, err := Open(path); !errors.Is(err, ErrLocked) {
		t.Errorf("a second Open gave %v", err)
	}
}

func TestABackupIsAStore(t *testing.T) {
	path, want := filled(t)
	s, err := Open(path)
	must(t, err)
	defer s.Close()
	var backup bytes.Buffer
	must(t, s.Backup(&backup))
	must(t, os.WriteFile(path+".copy", backup.Bytes(), 0o600))
	copied, err := Open(path + ".copy")
	must(t, err)
	defer copied.Close()
	if got, err := contents(copied); err != nil || !maps.Equal(got, want) {
		t.Errorf("got %d records (%v), want %d", len(got), err, len(want))
	}
}

// openDamaged reports whether the damage was found. Damage to an unused part may pass, but then nothing is missing.
func openDamaged(t *testing.T, path string, damaged []byte, want map[string]string, how string) bool {
	t.Helper()
	must(t, os.WriteFile(path, damaged, 0o600))
	s, err := Open(path)
	if err == nil {
		defer s.Close()
		if got, err := contents(s); err != nil || !maps.Equal(got, want) {
			t.Errorf("%s: the store opened with other contents (%v)", how, err)
		}
		return false
	}
	if after, _ := os.ReadFile(path); !errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), path) ||
		!bytes.Equal(after, damaged) {
		t.Errorf("%s: the file changed, or the error is unclear: %v", how, err)
	}
	return true
}

func TestDamageIsNeverTakenForLessData(t *testing.T) {
	path, want := filled(t)
	sound, err := os.ReadFile(path)
	must(t, err)
	page := os.Getpagesize()
	for _, size := range []int{0, 1, 100, page, 2 * page, 3*page + 7} {
		if !openDamaged(t, path, sound[:size], want, fmt.Sprint("cut to ", size)) {
			t.Errorf("a store cut to %d bytes opened", size)
		}
	}
	found := 0
	for at := 0; at < len(sound); at += page {
		zeroed := bytes.Clone(sound)
		clear(zeroed[at : at+page])
		if openDamaged(t, path, zeroed, want, fmt.Sprint("zeros at ", at)) {
			found++
		}
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 600 {
		// Half of the flips go where a page keeps its structure.
		at := random.IntN(len(sound)/page)*page + random.IntN([]int{page, 96}[random.IntN(2)])
		flipped := bytes.Clone(sound)
		flipped[at] ^= 1 << random.IntN(8)
		if openDamaged(t, path, flipped, want, fmt.Sprint("a flipped bit at ", at)) {
			found++
		}
	}
	if found < 30 {
		t.Errorf("only %d of the damaged stores were refused", found)
	}
}

func tamper(t *testing.T, path string, change func(*bolt.Tx) error) {
	db, err := bolt.Open(path, 0o600, nil)
	must(t, err)
	must(t, errors.Join(db.Update(change), db.Close()))
}

func TestAMissingRecordIsNoticed(t *testing.T) {
	path, _ := filled(t)
	tamper(t, path, func(tx *bolt.Tx) error { return tx.Bucket([]byte("b0")).Delete([]byte("key-2")) })
	if _, err := Open(path); !errors.Is(err, ErrDamaged) {
		t.Errorf("got %v", err)
	}
}

func TestANewerFormatIsRefusedByName(t *testing.T) {
	path, _ := filled(t)
	tamper(t, path, func(tx *bolt.Tx) error { return tx.Bucket(metaBucket).Put(formatKey, []byte("3")) })
	if _, err := Open(path); err == nil || errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), "it has format 3") {
		t.Errorf("got %v", err)
	}
}
