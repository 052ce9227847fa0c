package mesos

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"runtime"
	"strings"
	"testing"
)

func TestBadRecordsNameTheirFault(t *testing.T) {
	for input, want := range map[string]string{
		"5\nabc":                       "unexpected EOF",
		"5\n":                          "unexpected EOF",
		"12":                           "unexpected EOF",
		"\n":                           "not RecordIO",
		"-1\n":                         "not RecordIO",
		"<html>":                       "not RecordIO",
		strings.Repeat("0", 30) + "\n": "not RecordIO",
		"99999999999999999999999\n":    "limit of 64 MiB",
		"67108865\n":                   "limit of 64 MiB",
	} {
		_, err := ReadRecord(bufio.NewReader(strings.NewReader(input)))
		if err == nil || errors.Is(err, io.EOF) || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", input, err, want)
		}
	}
}

func TestAFalseLengthAllocatesLittle(t *testing.T) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := ReadRecord(bufio.NewReader(strings.NewReader("67108864\nshort")))
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; err == nil || allocated > 1<<20 {
		t.Errorf("%d bytes were allocated, with the error %v", allocated, err)
	}
}

func FuzzRecordIO(f *testing.F) {
	for _, seed := range []string{"", "0\n", "3\nabc2\nde", "9\nshort", strings.Repeat("x", 3*trustedRecordBytes)} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if record, err := ReadRecord(bufio.NewReader(bytes.NewReader(data))); err == nil && !bytes.Contains(data, record) {
			t.Errorf("read %q, which is not in the input", record)
		}
		r := bufio.NewReader(bytes.NewReader(AppendRecord(AppendRecord(nil, data), data)))
		for range 2 {
			if record, err := ReadRecord(r); err != nil || !bytes.Equal(record, data) {
				t.Fatalf("a record of %d bytes came back as %d (%v)", len(data), len(record), err)
			}
		}
		if _, err := ReadRecord(r); !errors.Is(err, io.EOF) {
			t.Errorf("the end of the stream gave %v", err)
		}
	})
}
