package twin

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
)

var place = Range{Offset: 10, Bytes: 64}

// written returns the range's bytes after a write of the value over what it held.
func written(t *testing.T, held []byte, value string) []byte {
	t.Helper()
	f, err := os.Create(t.TempDir() + "/f")
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	_, err = f.WriteAt(held, place.Offset)
	if err := errors.Join(err, place.Write(f, []byte(value))); err != nil {
		t.Fatal(err)
	}
	both, err := place.load(f)
	if err != nil {
		t.Fatal(err)
	}
	return both
}

func TestATornWriteLeavesTheOldValueOrTheNew(t *testing.T) {
	old := written(t, nil, "old owner")
	fresh := written(t, old, "new")
	half := place.Bytes / 2
	for name, c := range map[string]struct {
		before []byte
		order  []int
		was    string
	}{
		"over a value":              {old, []int{half, 0}, "old owner"},
		"over nothing":              {make([]byte, place.Bytes), []int{0, half}, ""},
		"over a damaged first copy": {slices.Concat(bytes.Repeat([]byte{7}, half), old[half:]), []int{0, half}, "old owner"},
	} {
		torn := slices.Clone(c.before)
		for _, start := range c.order {
			for at := start; at < start+half; at++ {
				torn[at] = fresh[at]
				if got, err := Decode(torn); err != nil || string(got) != c.was && string(got) != "new" {
					t.Fatalf("%s, torn at %d: got %q (%v)", name, at, got, err)
				}
			}
		}
	}
}

func TestDamageNeverBringsBackAnOlderValue(t *testing.T) {
	sound := written(t, written(t, nil, "old owner"), "new")
	for at := range sound {
		damaged := slices.Clone(sound)
		damaged[at] ^= 1
		if got, err := Decode(damaged); err != nil || string(got) != "new" {
			t.Fatalf("with byte %d changed: got %q (%v)", at, got, err)
		}
		damaged[(at+len(sound)/2)%len(sound)] ^= 1
		if got, err := Decode(damaged); !errors.Is(err, ErrDamaged) {
			t.Fatalf("with byte %d of both copies changed: got %q (%v)", at, got, err)
		}
	}
}

func TestAValueThatDoesNotFitIsRefused(t *testing.T) {
	if err := place.Write(nil, make([]byte, 27)); err == nil || !strings.Contains(err.Error(), "1 to 26") {
		t.Errorf("got %v", err)
	}
}
