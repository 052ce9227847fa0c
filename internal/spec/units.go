package spec

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Duration is a span such as 30s, 5m or 1d. A bare number is seconds, as in Kubernetes and Ganesha.
type Duration time.Duration

var leadingDays = regexp.MustCompile(`^(\d{1,5}(?:\.\d+)?)d(\d.*)?$`)

func (d Duration) MarshalText() ([]byte, error) { return []byte(time.Duration(d).String()), nil }

func (d *Duration) UnmarshalText(text []byte) error {
	written := strings.ReplaceAll(string(text), " ", "")
	if _, err := strconv.ParseFloat(written, 64); err == nil {
		written += "s"
	} else if parts := leadingDays.FindStringSubmatch(written); parts != nil {
		days, _ := strconv.ParseFloat(parts[1], 64) // the pattern admits only numbers
		written = fmt.Sprintf("%fh%s", 24*days, parts[2])
	}
	span, err := time.ParseDuration(written)
	if err != nil || span < 0 {
		return fmt.Errorf("%q is not a duration such as 30s, 5m or 1d", text)
	}
	*d = Duration(span)
	return nil
}

// or returns the fallback for a key that was left out.
func (d *Duration) or(fallback time.Duration) time.Duration {
	if d == nil {
		return fallback
	}
	return time.Duration(*d)
}

// Seconds is a Duration that is printed as a number, for a key that has the unit in its name.
type Seconds Duration

func (s Seconds) MarshalJSON() ([]byte, error) {
	return strconv.AppendFloat(nil, time.Duration(s).Seconds(), 'f', -1, 64), nil
}

func (s *Seconds) UnmarshalJSON(data []byte) error {
	return (*Duration)(s).UnmarshalText([]byte(strings.Trim(string(data), `"`)))
}

// minReady is the value of minReadySeconds, or its default.
func minReady(written *Seconds) time.Duration { return (*Duration)(written).or(10 * time.Second) }

// CPUs is a number of processors. As in Kubernetes, 500m is half of one.
type CPUs float64

func (c *CPUs) UnmarshalJSON(data []byte) error {
	digits, thousandths := strings.CutSuffix(strings.Trim(string(data), `" `), "m")
	count, err := strconv.ParseFloat(strings.TrimSpace(digits), 64)
	if err != nil || math.IsNaN(count) {
		return fmt.Errorf("%s is not a number of CPUs, such as 2, 0.5 or 500m", data)
	}
	if thousandths {
		count /= 1000
	}
	*c = CPUs(count)
	return nil
}
