package logs

import (
	"bytes"
	"context"
	"math/rand/v2"
	"strings"
	"testing"
)

const (
	ofACheck = "I0102 10:11:12.131415  4711 checker_process.cpp:1154] HTTP health check for task 'db-0.x' returned: 200\n"
	ofATask  = "I0102 10:11:12.131415  4712 executor.cpp:12] Received a query\n"
)

func TestTheTailHasTheLastLinesThatAreNotNoise(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	choices := []string{"\n", "a line\n", ofATask, strings.Repeat("long ", tailChunk/4) + "\n", strings.Repeat(ofACheck, 300)}
	for range 40 {
		var file []byte
		var own []string
		for range random.IntN(12) {
			line := choices[random.IntN(len(choices))]
			if file = append(file, line...); !strings.HasPrefix(line, ofACheck) {
				own = append(own, line)
			}
		}
		if random.IntN(2) == 0 {
			file, own = append(file, "unfinished"...), append(own, "unfinished")
		}
		lines := random.IntN(8)
		start, err := startOfTail(t.Context(), func(_ context.Context, offset, length uint64) ([]byte, uint64, error) {
			return bytes.Clone(file[offset : offset+length]), uint64(len(file)), nil
		}, lines, isNoise)
		var got bytes.Buffer
		filter := &quiet{to: &got}
		for rest := file[start:]; len(rest) > 0; {
			n, _ := filter.Write(rest[:min(len(rest), 1+random.IntN(5000))])
			rest = rest[n:]
		}
		if want := strings.Join(own[max(0, len(own)-lines):], ""); err != nil || filter.flush() != nil || got.String() != want {
			t.Fatalf("the last %d lines are %.200q, not %.200q: %v", lines, got.String(), want, err)
		}
	}
}
