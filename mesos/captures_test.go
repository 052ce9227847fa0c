package mesos_test

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/resourceprovider"
	"github.com/stowage/stowage/mesos/schedulerpb"
)

// The files in testdata are recordings of Apache Mesos 1.12.0.

func recorded(t testing.TB, name string) []byte {
	content, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return content
}

func TestEveryFieldOfRecordedProviderEventsIsKnown(t *testing.T) {
	seen := map[resourceprovider.Event_Type]bool{}
	for r := bufio.NewReader(bytes.NewReader(recorded(t, "provider-events.recordio"))); ; {
		encoded, err := mesos.ReadRecord(r)
		if errors.Is(err, io.EOF) {
			break
		}
		var event resourceprovider.Event
		if err := errors.Join(err,
			proto.UnmarshalOptions{DiscardUnknown: true, AllowPartial: true}.Unmarshal(encoded, &event)); err != nil {
			t.Fatal(err)
		}
		if size := proto.Size(&event); size != len(encoded) {
			t.Errorf("%d of the %d bytes of a %s are known", size, len(encoded), event.GetType())
		}
		seen[event.GetType()] = true
	}
	if len(seen) != 5 {
		t.Errorf("the recording has five types of event, and these were read: %v", seen)
	}
}

type schedulerLine struct{ Call, Event json.RawMessage }

func schedulerLines(t testing.TB) (lines []schedulerLine) {
	for text := range bytes.Lines(recorded(t, "scheduler.jsonl")) {
		var line schedulerLine
		if err := json.Unmarshal(text, &line); err != nil {
			t.Fatal(err)
		}
		lines = append(lines, line)
	}
	return lines
}

func TestRecordedSchedulerJSONIsWrittenBackTheSame(t *testing.T) {
	for _, line := range schedulerLines(t) {
		original, message := line.Call, proto.Message(&schedulerpb.Call{})
		if original == nil {
			original, message = line.Event, &schedulerpb.Event{}
		}
		if err := mesos.UnmarshalJSON(original, message); err != nil {
			t.Fatal(err)
		}
		written, err := mesos.MarshalJSON(message)
		var want, got any
		if err := errors.Join(err, json.Unmarshal(original, &want), json.Unmarshal(written, &got)); err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Error(diff)
		}
	}
}

func FuzzJSON(f *testing.F) {
	for _, line := range schedulerLines(f) {
		f.Add([]byte(line.Event))
	}
	f.Add([]byte(`{"type":"NO_SUCH_TYPE","error":{"message":"\u0000\"é"},"update":null}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		var first, second schedulerpb.Event
		if mesos.UnmarshalJSON(data, &first) != nil {
			return
		}
		written, err := mesos.MarshalJSON(&first)
		if err != nil {
			return // NaN and the infinities
		}
		if err := mesos.UnmarshalJSON(written, &second); err != nil || !proto.Equal(&first, &second) {
			t.Errorf("%s was written as %s (%v)", data, written, err)
		}
	})
}
