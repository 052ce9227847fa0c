package blockdev

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
)

const token = "0b2f7c1e-5a43-4d6b-9c1a-3e8f2d7b6a50"

func TestEndsAreZeroOnlyIfEveryByteIs(t *testing.T) {
	const size = 3*MiB + 512
	for offset, wantZero := range map[int64]bool{
		0: false, MiB - 1: false, MiB: true, size - MiB - 1: true, size - MiB: false, LabelOffset(size) + 100: false, size - 1: false,
	} {
		f, err := os.Create(t.TempDir() + "/disk")
		if err != nil {
			t.Fatal(err)
		}
		err = errors.Join(f.Truncate(size), WriteLabel(f, token))
		if labelled, readErr := ReadEnds(f); err != nil || readErr != nil || !labelled.Empty() || labelled.Claim != token {
			t.Fatalf("with a label alone: %+v, %v, %v", labelled, err, readErr)
		}
		_, err = f.WriteAt([]byte{1}, offset)
		if content, readErr := ReadEnds(f); err != nil || readErr != nil || content.ZeroEnds != wantZero {
			t.Errorf("with a byte at %d: %+v, %v, %v", offset, content, err, readErr)
		}
		f.Close()
	}
}

// Disks carry this label for as long as they are claimed.
func TestFirstLabelFormatStaysReadable(t *testing.T) {
	block := make([]byte, 4096)
	copy(block, "stowage-claim 1 "+token+"\n")
	if got := parseLabel(block); got != token || LabelOffset(3*4096+512) != 2*4096 {
		t.Errorf("got %q", got)
	}
}

func TestSignatureOfBlkidsOutput(t *testing.T) {
	got := parseSignature(
		"ID_FS_LABEL=my_data\nID_FS_LABEL_ENC=my\\x20data\nID_FS_UUID=u\nID_FS_TYPE=xfs\nID_FS_USAGE=filesystem\nID_PART_TABLE_TYPE=dos\n")
	if want := (Signature{Type: "xfs", Usage: "filesystem", UUID: "u", Label: "my data", PartitionTable: "dos"}); got != want {
		t.Errorf("got %+v", got)
	}
}

func FuzzAnyChangeSpoilsALabel(f *testing.F) {
	for _, at := range []uint8{0, 14, 16, 24, 52, 63} {
		f.Add(at, byte(0x80))
	}
	f.Fuzz(func(t *testing.T, at, flipped byte) {
		block := make([]byte, labelBytes)
		copy(block, "stowage-claim 1 "+token+"\n")
		block[at%headBytes] ^= flipped
		if found := parseLabel(block); (found == token) != (flipped == 0) || flipped >= 0x80 && found != "" {
			t.Errorf("took %q for the label %q", block[:headBytes], found)
		}
	})
}

// A filesystem's label is chosen by whoever made it, and must not pass for another field.
func FuzzFilesystemLabelIsReadBack(f *testing.F) {
	f.Add("my data")
	f.Add("\nID_FS_TYPE=xfs\"\\")
	f.Fuzz(func(t *testing.T, label string) {
		var encoded strings.Builder
		for _, b := range []byte(label) {
			fmt.Fprintf(&encoded, `\x%02x`, b)
		}
		if got := parseSignature("ID_FS_TYPE=ext4\nID_FS_LABEL_ENC=" + encoded.String()); got != (Signature{Type: "ext4", Label: label}) {
			t.Errorf("%q is read as %+v", label, got)
		}
	})
}
