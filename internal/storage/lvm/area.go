package lvm

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"io"
	"regexp"
	"slices"
)

const (
	sector = 512
	// maxText is more than the largest area that Stowage makes can hold.
	maxText = 64 * mib
)

// area is a disk's copy of its group's metadata: a ring of texts, behind a header that points at the newest.
type area struct {
	disk   io.ReaderAt
	header areaHeader
}

type areaHeader struct {
	Checksum    uint32
	Magic       [16]byte
	Version     uint32
	Start, Size int64
	Text        struct {
		Offset, Size    int64
		Checksum, Flags uint32
	}
}

func checksum(data []byte) uint32 {
	const initial uint32 = 0xf597a6cf
	return ^crc32.Update(^initial, crc32.IEEETable, data)
}

// areasOf returns the areas that LVM reads on a disk. A disk without LVM's label has none.
func areasOf(disk io.ReaderAt) (areas []area, err error) {
	start := make([]byte, 4*sector)
	if _, err := disk.ReadAt(start, 0); err != nil {
		return nil, err
	}
	for _, offset := range areaOffsets(start) {
		a, err := areaAt(disk, offset)
		if err != nil {
			return nil, err
		}
		areas = append(areas, a)
	}
	return areas, nil
}

// areaOffsets reads the label, which may be in any of the sectors. After the disk's UUID and size it has two lists
// of places, each ended by zeros: those of the data, and those of the metadata.
func areaOffsets(sectors []byte) (offsets []int64) {
	const lists, placeBytes = 72, 16
	for label := range slices.Chunk(sectors, sector) {
		if !bytes.HasPrefix(label, []byte("LABELONE")) {
			continue
		}
		for rest, list := label[lists:], 0; len(rest) >= placeBytes && list < 2; rest = rest[placeBytes:] {
			if offset := int64(binary.LittleEndian.Uint64(rest)); offset == 0 {
				list++
			} else if list == 1 {
				offsets = append(offsets, offset)
			}
		}
		break
	}
	return offsets
}

// areaAt gives an area with no text if its header is damaged, which no power cut does to a single sector.
func areaAt(disk io.ReaderAt, offset int64) (area, error) {
	a, raw := area{disk: disk}, make([]byte, sector)
	if _, err := disk.ReadAt(raw, offset); err != nil {
		return a, err
	}
	if binary.LittleEndian.Uint32(raw) != checksum(raw[4:]) {
		return a, nil
	}
	_, err := binary.Decode(raw, binary.LittleEndian, &a.header)
	return a, err
}

// read returns bytes of the ring, which goes on behind the header when it reaches the area's end.
func (a area) read(offset, count int64) ([]byte, error) {
	ring := a.header.Size - sector
	offset = ((offset-sector)%ring + ring) % ring
	data, first := make([]byte, count), min(count, ring-offset)
	_, err := a.disk.ReadAt(data[:first], a.header.Start+sector+offset)
	if err == nil && first < count {
		_, err = a.disk.ReadAt(data[first:], a.header.Start+sector)
	}
	return data, err
}

// isTorn reports whether the header points at a text that is not there as it was written.
func (a area) isTorn() (bool, error) {
	const ignored = 1
	text := a.header.Text
	if text.Size <= 0 || text.Size > min(maxText, a.header.Size-sector) || text.Flags&ignored != 0 {
		return false, nil
	}
	data, err := a.read(text.Offset, text.Size)
	return err == nil && checksum(data) != text.Checksum, err
}

var textStart = regexp.MustCompile(`^([\w+.-]+) \{\nid = "[^"]*"\nseqno = `)

// earlierTexts returns the group's last few texts before the one that the header points at, the newest first.
// They have no checksums, so each may be damaged too.
func (a area) earlierTexts(group string) (texts [][]byte, err error) {
	const few = 16
	span := min(few*roundUp(a.header.Text.Size, sector), a.header.Size-sector-roundUp(a.header.Text.Size, sector))
	data, err := a.read(a.header.Text.Offset-span, span)
	if err != nil {
		return nil, err
	}
	for start := span - sector; start >= 0; start -= sector {
		text, _, ends := bytes.Cut(data[start:], []byte{0})
		if name := textStart.FindSubmatch(text); name != nil && string(name[1]) != group {
			break
		} else if name != nil && ends {
			texts = append(texts, text)
		}
	}
	return texts, nil
}
