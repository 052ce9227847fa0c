package statebackup

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"

	"github.com/stowage/stowage/checkpoint"
)

// Record is one record of a store, in JSON.
type Record struct {
	Store  string          `json:"store"`
	Bucket string          `json:"bucket"`
	Key    string          `json:"key"`
	Value  json.RawMessage `json:"value"`
}

// Walk checks the whole store, and visits each of its records.
func (s Store) Walk(ctx context.Context, visit func(Record)) error {
	return s.read(ctx, func(store *checkpoint.Store) error { return s.walk(store, visit) })
}

func (s Store) walk(store *checkpoint.Store, visit func(Record)) error {
	return store.Walk(func(bucket checkpoint.Bucket, key string, value []byte) error {
		shown, err := s.asJSON(bucket, value)
		if err != nil {
			return fmt.Errorf("%w: record %q in %q: %w", checkpoint.ErrDamaged, key, bucket, err)
		}
		visit(Record{Store: s.Name, Bucket: string(bucket), Key: key, Value: shown})
		return nil
	})
}

func ignore(Record) {}

// asJSON gives a value of unknown form in base64.
func (s Store) asJSON(bucket checkpoint.Bucket, value []byte) ([]byte, error) {
	if s.show != nil {
		if shown, err := s.show(bucket, value); shown != nil || err != nil {
			return shown, err
		}
	}
	if json.Valid(value) {
		return bytes.Clone(value), nil
	}
	return json.Marshal(value)
}
