package mesos

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strconv"
)

const (
	maxRecordBytes  = 64 << 20
	maxLengthDigits = 20
	// A record larger than this grows as it arrives, so a false length allocates little.
	trustedRecordBytes = 64 << 10
)

// ReadRecord reads one RecordIO record of at most 64 MiB.
// It returns io.EOF only when the stream ends between two records.
func ReadRecord(r *bufio.Reader) ([]byte, error) {
	size, err := readLength(r)
	if err != nil {
		return nil, err
	}
	record := make([]byte, min(size, trustedRecordBytes))
	if _, err = io.ReadFull(r, record); err == nil && size > trustedRecordBytes {
		grown := bytes.NewBuffer(record)
		_, err = io.CopyN(grown, r, size-trustedRecordBytes)
		record = grown.Bytes()
	}
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		return nil, fmt.Errorf("reading a record of %d bytes: %w", size, err)
	}
	return record, nil
}

func readLength(r *bufio.Reader) (size int64, err error) {
	for digits := 0; ; digits++ {
		c, err := r.ReadByte()
		switch {
		case errors.Is(err, io.EOF) && digits > 0:
			return 0, io.ErrUnexpectedEOF
		case err != nil:
			return 0, err
		case c == '\n' && digits > 0:
			return size, nil
		case c < '0' || c > '9' || digits == maxLengthDigits:
			return 0, fmt.Errorf("not RecordIO: found %q in a record's length", c)
		}
		if size = size*10 + int64(c-'0'); size > maxRecordBytes {
			return 0, fmt.Errorf("a record is longer than the limit of %d MiB", maxRecordBytes>>20)
		}
	}
}

// AppendRecord appends one RecordIO record to dst.
func AppendRecord(dst, record []byte) []byte {
	dst = strconv.AppendInt(dst, int64(len(record)), 10)
	return append(append(dst, '\n'), record...)
}
