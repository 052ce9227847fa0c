package size

import (
	"math"
	"strings"
	"testing"
)

var sizes = map[string]int64{
	"1GiB": 1 << 30, "1g": 1 << 30, "1Gi": 1 << 30, "1 gib": 1 << 30, "512M": 512 << 20, "2T": 2 << 40, "4k": 4096,
	"1.5 GB": 1_500_000_000, "1kB": 1000, "1mb": 1_000_000, "0.1GB": 100_000_000, "1.1TB": 1_100_000_000_000,
	".5GiB": 1 << 29, "1.GiB": 1 << 30, " 64MiB\n": 64 << 20, "1\u00a0GiB": 1 << 30, "010M": 10 << 20,
	"0B": 0, "17 bytes": 17, "0.1KiB": 103, "9223372036854775807B": math.MaxInt64,
}

func TestParse(t *testing.T) {
	for text, want := range sizes {
		if got, err := Parse(text); got != want || err != nil {
			t.Errorf("Parse(%q) = %d, %v; want %d", text, got, err, want)
		}
	}
}

func TestParseRefuses(t *testing.T) {
	for text, want := range map[string]string{
		"1024": "ambiguous without a unit: write 1024MiB", "1,5GB": "comma", "1,000 MB": "comma", "-1G": "negative",
		"": "not a size", "GiB": "not a size", "1e3M": "not a size", "1 G B": "not a size", "1.2.3G": "not a size", "0x10M": "not a size",
		"1Gbit": `unknown unit "Gbit"`, "1X": "unknown unit", "1iB": "unknown unit", "8EiB": "too large", strings.Repeat("9", 100) + "G": "too long",
	} {
		if got, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Parse(%q) = %d, %v; want an error with %q", text, got, err, want)
		}
	}
}

func TestFormat(t *testing.T) {
	for bytes, want := range map[int64]string{
		0: "0B", 100: "100B", 1023: "1023B", 1024: "1KiB", 100 << 20: "100MiB", 3 << 29: "1.5GiB", 1<<30 - 1: "1GiB",
		1_000_000_000: "953.67MiB", -2048: "-2KiB", math.MaxInt64: "8EiB",
	} {
		if got := Format(bytes); got != want {
			t.Errorf("Format(%d) = %s; want %s", bytes, got, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for text := range sizes {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var first, second Bytes
		if first.Set(text) != nil {
			return
		}
		exact, _ := first.MarshalText()
		if err := second.UnmarshalText(exact); err != nil || first != second || first < 0 {
			t.Errorf("%q is %d, which prints as %s and reads back as %d, %v", text, first, exact, second, err)
		}
	})
}
