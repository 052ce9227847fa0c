package lvm

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"testing"

	"github.com/stowage/stowage/internal/testkit/testenv"
)

// recordedRing returns the start of a disk on which LVM has written 37 texts, and its one area.
func recordedRing(t *testing.T) ([]byte, area) {
	t.Helper()
	unpacked, err := gzip.NewReader(bytes.NewReader(recorded(t, "ring.gz")))
	testenv.Must(t, err)
	disk, err := io.ReadAll(unpacked)
	testenv.Must(t, err)
	areas, err := areasOf(bytes.NewReader(disk))
	if err != nil || len(areas) != 1 {
		t.Fatalf("found %d areas: %v", len(areas), err)
	}
	return disk, areas[0]
}

func TestOnlyAHeaderWithoutItsTextIsTorn(t *testing.T) {
	disk, a := recordedRing(t)
	if torn, err := a.isTorn(); torn || err != nil {
		t.Fatalf("a whole area is torn: %t, %v", torn, err)
	}
	clear(disk[a.header.Start+a.header.Text.Offset+sector:][:sector])
	if torn, err := a.isTorn(); !torn || err != nil {
		t.Fatalf("an area that has lost a sector is torn: %t, %v", torn, err)
	}

	disk[a.header.Start+30]++
	areas, err := areasOf(bytes.NewReader(disk))
	testenv.Must(t, err)
	if torn, err := areas[0].isTorn(); torn || err != nil {
		t.Errorf("an area with a damaged header is torn: %t, %v", torn, err)
	}
	if areas, err := areasOf(bytes.NewReader(make([]byte, len(disk)))); len(areas) > 0 || err != nil {
		t.Errorf("a blank disk has %d areas: %v", len(areas), err)
	}
}

func TestEarlierTextsComeNewestFirstAroundTheRing(t *testing.T) {
	_, a := recordedRing(t)
	texts, err := a.earlierTexts("data")
	if err != nil || len(texts) < 10 {
		t.Fatalf("found %d texts: %v", len(texts), err)
	}
	for i, text := range texts {
		if !bytes.Contains(text, fmt.Appendf(nil, "\nseqno = %d\n", 36-i)) || !bytes.Contains(text, []byte("\ncreation_time = ")) {
			t.Errorf("text %d is %s", i, text)
		}
	}
	if texts, err := a.earlierTexts("other"); len(texts) > 0 || err != nil {
		t.Errorf("another group has %d texts here: %v", len(texts), err)
	}
}

func TestOnlyANewerBackupOfTheSameGroupGoesFirst(t *testing.T) {
	text := []byte("data {\nid = \"a\"\nseqno = 9\n")
	for backup, want := range map[string]int{
		"data {\n\tid = \"a\"\n\tseqno = 10\n": 2,
		"data {\n\tid = \"a\"\n\tseqno = 8\n":  1,
		"data {\n\tid = \"b\"\n\tseqno = 10\n": 1,
		"":                                     1,
	} {
		if got := withBackup([][]byte{text}, []byte(backup)); len(got) != want || !bytes.Equal(got[want-1], text) {
			t.Errorf("with the backup %q the texts are %q", backup, got)
		}
	}
}
