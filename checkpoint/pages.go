package checkpoint

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"os"
)

// bbolt trusts its file. It takes an empty one for a new store, answers a bad header by
// forgetting the last commit, and follows a bad link into a fault that no caller can
// recover from. So the file's structure is checked first, from these offsets.
//
// bbolt's own Tx.Check cannot do this. It first rebuilds the list of free pages, in a goroutine of its own that has no
// recover, so one zeroed page ends the process. Nor can a caller set debug.SetPanicOnFault for its goroutines.
const (
	headerStart    = 16
	headerPageSize = 24
	headerRoot     = 32
	headerPages    = 56
	headerCommit   = 64
	headerChecksum = 72
	headerEnd      = 80

	pageKind     = 8
	pageCount    = 10
	pageOverflow = 12
	pageElements = 16
	elementBytes = 16

	branchPage    = 1
	leafPage      = 2
	bucketElement = 1
	bucketBytes   = 16
)

var native = binary.NativeEndian

type header struct{ pageSize, root, pages, commit uint64 }

// readHeaders checks both headers, and returns the newer.
func readHeaders(path string) (newest header, err error) {
	file, err := os.Open(path)
	if err != nil {
		return newest, err
	}
	defer file.Close()
	for page := range uint64(2) {
		var raw [headerEnd]byte
		if _, err := file.ReadAt(raw[:], int64(page*newest.pageSize)); errors.Is(err, io.EOF) {
			return newest, fmt.Errorf("%w: the file is cut short", ErrDamaged)
		} else if err != nil {
			return newest, err
		}
		sum := fnv.New64a()
		_, _ = sum.Write(raw[headerStart:headerChecksum])
		if sum.Sum64() != native.Uint64(raw[headerChecksum:]) {
			return newest, fmt.Errorf("%w: header %d fails its checksum", ErrDamaged, page)
		}
		h := header{
			uint64(native.Uint32(raw[headerPageSize:])),
			native.Uint64(raw[headerRoot:]),
			native.Uint64(raw[headerPages:]),
			native.Uint64(raw[headerCommit:]),
		}
		if h.commit >= newest.commit {
			newest = h
		}
	}
	size, err := file.Seek(0, io.SeekEnd)
	if err == nil && (newest.pageSize < headerEnd || uint64(size)/newest.pageSize < newest.pages) {
		err = fmt.Errorf("%w: the file is cut short, to %d of %d bytes", ErrDamaged, size, newest.pages*newest.pageSize)
	}
	return newest, err
}

// checkPages makes sure that the pages form ordered trees. The file must be locked.
func checkPages(path string) error {
	h, err := readHeaders(path)
	if err != nil {
		return err
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	c := pageChecker{header: h, file: file, seen: map[uint64]bool{0: true, 1: true}}
	return c.tree(h.root, nil, nil)
}

type pageChecker struct {
	header
	file *os.File
	seen map[uint64]bool
}

func badPage(id uint64) error { return fmt.Errorf("%w: page %d is not in order", ErrDamaged, id) }

func (c *pageChecker) read(id uint64) ([]byte, error) {
	var page []byte
	for next, last := id, id; next <= last; next++ {
		if next >= c.pages || c.seen[next] {
			return nil, badPage(id)
		}
		c.seen[next] = true
		page = append(page, make([]byte, c.pageSize)...)
		if _, err := c.file.ReadAt(page[(next-id)*c.pageSize:], int64(next*c.pageSize)); err != nil {
			return nil, err
		}
		last = id + uint64(native.Uint32(page[pageOverflow:]))
	}
	if native.Uint64(page) != id {
		return nil, badPage(id)
	}
	return page, nil
}

// tree checks that all keys under a page are at least from and, unless it is nil, less than below.
func (c *pageChecker) tree(id uint64, from, below []byte) error {
	page, err := c.read(id)
	if err != nil {
		return err
	}
	elements, ok := parsePage(page)
	if !ok {
		return badPage(id)
	}
	for i, e := range elements {
		next := below
		if i+1 < len(elements) {
			next = elements[i+1].key
		}
		switch {
		case bytes.Compare(e.key, from) < 0 || next != nil && bytes.Compare(e.key, next) >= 0:
			return badPage(id)
		case e.branch:
			err = c.tree(e.child, e.key, next)
		case e.child != 0:
			err = c.tree(e.child, nil, nil)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// element is a key. In a branch it leads to a child; in a leaf it may lead to the root of a bucket.
type element struct {
	key    []byte
	child  uint64
	branch bool
}

func parsePage(page []byte) (elements []element, ok bool) {
	if len(page) < pageElements {
		return nil, false
	}
	kind, count := native.Uint16(page[pageKind:]), int(native.Uint16(page[pageCount:]))
	if kind != leafPage && (kind != branchPage || count == 0) || pageElements+count*elementBytes > len(page) {
		return nil, false
	}
	for i := range count {
		raw := page[pageElements+i*elementBytes:]
		word := func(n int) uint64 { return uint64(native.Uint32(raw[4*n:])) }
		e, flags, start, keySize, valueSize := element{}, word(0), word(1), word(2), word(3)
		if kind == branchPage {
			e, flags, start, keySize, valueSize = element{
				child:  native.Uint64(raw[8:]),
				branch: true,
			}, 0, word(0), word(1), 0
		}
		if keySize == 0 || start+keySize+valueSize > uint64(len(raw)) {
			return nil, false
		}
		e.key = raw[start : start+keySize]
		if value := raw[start+keySize:][:valueSize]; flags&bucketElement != 0 {
			if e.child, ok = parseBucket(value); !ok {
				return nil, false
			}
		}
		elements = append(elements, e)
	}
	return elements, true
}

// parseBucket returns 0 for a small bucket, whose one leaf is in the value itself.
func parseBucket(value []byte) (root uint64, ok bool) {
	if len(value) < bucketBytes {
		return 0, false
	}
	if root = native.Uint64(value); root != 0 {
		return root, true
	}
	inline, ok := parsePage(value[bucketBytes:])
	for _, e := range inline {
		ok = ok && !e.branch && e.child == 0
	}
	return 0, ok
}
