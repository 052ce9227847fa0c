package drivegroup

import (
	"fmt"
	"math"
	"regexp"
	"strings"

	"github.com/stowage/stowage/internal/base/size"
)

var vagueUnit = regexp.MustCompile(`(?i)^(.*[\d. ][kmgtp])b?$`)

// parseRange reads LOW:HIGH, LOW:, :HIGH or one size. Disks are sold in powers of 1000 and shown in powers of 1024,
// so a unit like T or TB is read in whichever way makes the range wider: a disk sold as 4 TB meets 4T:, :4T and 4T.
func parseRange(text string) (low, high int64, err error) {
	from, to, isRange := strings.Cut(text, ":")
	if !isRange {
		to = from
	}
	from, to = strings.TrimSpace(from), strings.TrimSpace(to)
	if from == "" && to == "" || strings.Contains(to, ":") {
		return 0, 0, fmt.Errorf("%.40q is not LOW:HIGH, LOW:, :HIGH or one size", text)
	}
	if low, err = parseBound(from, "B", 0); err != nil {
		return 0, 0, err
	}
	if high, err = parseBound(to, "iB", math.MaxInt64); err == nil && high < low {
		err = fmt.Errorf("%.40q ends before it starts", text)
	}
	return low, high, err
}

func parseBound(text, unitEnding string, absent int64) (int64, error) {
	if text == "" {
		return absent, nil
	}
	// As written first, so that an error quotes the author's own text.
	if _, err := size.Parse(text); err != nil {
		return 0, err
	}
	return size.Parse(vagueUnit.ReplaceAllString(text, "${1}"+unitEnding))
}
