package core

import (
	"bytes"
	"encoding/json"
	"os"
	"testing"
	"time"

	"github.com/stowage/stowage/checkpoint"
)

// The file holds records as the first release wrote them. Every later release must read all that is in them.
func TestRecordsOfFormatOneAreReadWhole(t *testing.T) {
	data, err := os.ReadFile("testdata/format1.json")
	if err != nil {
		t.Fatal(err)
	}
	var fixture map[checkpoint.Bucket]map[string]json.RawMessage
	if err := json.Unmarshal(data, &fixture); err != nil {
		t.Fatal(err)
	}
	store := memoryStore{}
	for bucket, records := range fixture {
		for key, value := range records {
			store.commit([]checkpoint.Write{{Bucket: bucket, Key: key, Value: value}})
		}
	}
	c, err := Load(Config{Now: time.Now}, store)
	if err != nil {
		t.Fatal(err)
	}
	for bucket, records := range fixture {
		for key, value := range records {
			var loaded any
			switch bucket {
			case serviceBucket:
				loaded = c.services[key].serviceRecord
			case memberBucket:
				loaded = c.memberNamed(key).memberRecord
			case claimBucket:
				loaded = c.claims[key].claimRecord
			case abandonedBucket:
				loaded = c.abandoned[key]
			}
			var want bytes.Buffer
			if got, _ := json.Marshal(loaded); json.Compact(&want, value) != nil || want.String() != string(got) {
				t.Errorf("%s/%s was %s, and is read as %s", bucket, key, &want, got)
			}
		}
	}
	if m := c.memberNamed("db-0"); m.drifted() {
		t.Errorf("db-0 has the hash %s, and would now be restarted for %s", m.Task.Hash, m.hash)
	}
}
