package claim

import (
	_ "embed"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stowage/stowage/internal/api/node/deviceapi"
	"github.com/stowage/stowage/internal/spec/drivegroup"
)

const token = "0b2f7c1e-5a43-4d6b-9c1a-3e8f2d7b6a50"

// A claim of format 1 must be read for ever.
//
//go:embed testdata/format1.json
var firstFormat string

func stored(t *testing.T, text string) Dir {
	dir := t.TempDir()
	if err := errors.Join(os.MkdirAll(filepath.Join(dir, token, "volumes"), 0o700),
		os.WriteFile(filepath.Join(dir, token, recordFile), []byte(text), 0o600)); err != nil {
		t.Fatal(err)
	}
	return Dir(dir)
}

func TestFirstFormatStaysReadable(t *testing.T) {
	c, err := stored(t, firstFormat).Get(token)
	want := Claim{
		Format:   1,
		Token:    token,
		DeviceID: "naa.5",
		Bytes:    4096,
		Group:    "bulk",
		Use:      drivegroup.Pool,
		State:    deviceapi.Ready,
		By:       "/dev/sdb",
		Capacity: 1024,
		Name:     "sdb",
		dir:      c.dir,
	}
	if err != nil || c != want {
		t.Errorf("got %+v (%v)", c, err)
	}
}

func TestDamageIsNeverTakenForARelease(t *testing.T) {
	for text, want := range map[string]string{
		"": "damaged", "{}": "damaged", firstFormat[:40]: "damaged", `{"format":2,"bytes":"many"}`: "format 2",
		strings.Replace(firstFormat, "ready", "reedy", 1): "unknown state",
	} {
		if claims, err := stored(t, text).List(); len(claims) > 0 || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, %v", text, claims, err)
		}
	}
	dir := stored(t, firstFormat)
	c, _ := dir.Get(token)
	if err := errors.Join(c.AddVolume("v"), os.Remove(filepath.Join(c.dir, recordFile))); err != nil {
		t.Fatal(err)
	}
	for _, where := range []Dir{dir, dir + "/absent"} {
		if _, err := where.Get(token); err == nil || errors.Is(err, ErrGone) {
			t.Errorf("%s: got %v", where, err)
		}
	}
}

func TestAVolumeAndAReleaseNeverBothWin(t *testing.T) {
	for range 30 {
		dir := stored(t, firstFormat)
		plugins, _ := dir.Get(token)
		serves := plugins
		var added, released error
		var race sync.WaitGroup
		race.Go(func() { added = plugins.AddVolume("v") })
		race.Go(func() { released = serves.BeginRelease(false) })
		race.Wait()
		_, refused := errors.AsType[*InUseError](released)
		if volumeWon, releaseWon := added == nil &&
			refused, released == nil &&
			errors.Is(added, ErrGone); volumeWon == releaseWon {
			t.Fatalf("the volume got %v, and the release %v", added, released)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(firstFormat))
	f.Fuzz(func(t *testing.T, data []byte) {
		if c, err := parse(data, token); err == nil && (c.Token != token || c.Bytes <= 0 || c.Format != format) {
			t.Errorf("accepted %+v", c)
		}
	})
}
