// Package size reads and prints amounts of bytes as people write them.
//
// A single letter (1g, 512M) is a power of 1024, as it is to dd, LVM and Docker,
// and so are Gi and GiB. Only kB, MB, GB, TB and PB are powers of 1000.
package size

import (
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
)

const (
	prefixes  = "KMGTPE"
	maxLength = 64
)

var (
	numberAndUnit = regexp.MustCompile(`^\+?(\d+\.?\d*|\.\d+)[\s\p{Zs}]*([A-Za-z]*)$`)
	decimalComma  = regexp.MustCompile(`\d,\d`)
)

// Parse reads a size such as 1GiB, 1g, 1.5 GB or 512M. A part of a byte counts as a whole one.
func Parse(text string) (int64, error) {
	text = strings.TrimSpace(text)
	parts := numberAndUnit.FindStringSubmatch(text)
	switch {
	case len(text) > maxLength:
		return 0, fmt.Errorf("%.20q... is too long to be a size", text)
	case strings.HasPrefix(text, "-"):
		return 0, fmt.Errorf("the size %q is negative", text)
	case decimalComma.MatchString(text):
		return 0, fmt.Errorf(
			"the comma in the size %q is ambiguous: use a point for a fraction, and no separator for thousands", text)
	case parts == nil:
		return 0, fmt.Errorf("%q is not a size: write a number and a unit, such as 512MiB or 1.5GB", text)
	case parts[2] == "":
		return 0, fmt.Errorf("the size %q is ambiguous without a unit: write %sMiB or %[2]sGiB, or %[2]sB for bytes",
			text, parts[1])
	}
	unit, ok := unitBytes(parts[2])
	if !ok {
		return 0, fmt.Errorf("the size %q has the unknown unit %q: use B, KiB, MiB, GiB, TiB, or kB, MB, GB, TB",
			text, parts[2])
	}
	amount, ok := new(big.Rat).SetString(parts[1])
	if !ok {
		return 0, fmt.Errorf("the size %q does not start with a number", text)
	}
	amount.Mul(amount, big.NewRat(unit, 1))
	bytes, remainder := new(big.Int).QuoRem(amount.Num(), amount.Denom(), new(big.Int))
	if remainder.Sign() != 0 {
		bytes.Add(bytes, big.NewInt(1))
	}
	if !bytes.IsInt64() {
		return 0, fmt.Errorf("the size %q is too large: it must be under 8EiB", text)
	}
	return bytes.Int64(), nil
}

func unitBytes(unit string) (int64, bool) {
	unit = strings.ToUpper(unit)
	if unit == "B" || unit == "BYTE" || unit == "BYTES" {
		return 1, true
	}
	power := strings.IndexByte(prefixes, unit[0]) + 1
	base := map[string]int64{"": 1024, "I": 1024, "IB": 1024, "B": 1000}[unit[1:]]
	if power == 0 || base == 0 {
		return 0, false
	}
	bytes := int64(1)
	for range power {
		bytes *= base
	}
	return bytes, true
}

// Format prints a size for people, to at most two decimals: 64MiB, 1.5GiB.
func Format(bytes int64) string {
	amount, power := float64(bytes), 0
	for ; (amount >= 1023.995 || amount <= -1023.995) && power < len(prefixes); power++ {
		amount /= 1024
	}
	digits := strings.TrimRight(strconv.FormatFloat(amount, 'f', 2, 64), "0")
	return strings.TrimSuffix(digits, ".") + binaryUnit(power)
}

// Exact prints a size so that Parse reads the same number back.
func Exact(bytes int64) string {
	power := 0
	for ; bytes != 0 && bytes%1024 == 0; power++ {
		bytes /= 1024
	}
	return strconv.FormatInt(bytes, 10) + binaryUnit(power)
}

func binaryUnit(power int) string {
	if power == 0 {
		return "B"
	}
	return prefixes[power-1:power] + "iB"
}

// Bytes is a size in a document or a flag.
type Bytes int64

func (b Bytes) MarshalText() ([]byte, error) { return []byte(Exact(int64(b))), nil }

func (b *Bytes) UnmarshalText(text []byte) error { return b.Set(string(text)) }

func (b *Bytes) Set(text string) error {
	bytes, err := Parse(text)
	if err == nil {
		*b = Bytes(bytes)
	}
	return err
}

// String is empty for zero, so that a flag's help shows no default.
func (b Bytes) String() string {
	if b == 0 {
		return ""
	}
	return Exact(int64(b))
}

func (*Bytes) Type() string { return "size" }
