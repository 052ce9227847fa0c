package checkpoint

import (
	"encoding/json"
	"fmt"
)

// ScanJSON is Scan for a bucket whose records are each a T in JSON.
func ScanJSON[T any](s *Store, bucket Bucket, visit func(key string, record T) error) error {
	return s.Scan(bucket, func(key string, value []byte) error {
		var record T
		if err := json.Unmarshal(value, &record); err != nil {
			return fmt.Errorf("the record %s/%s is damaged: %w", bucket, key, err)
		}
		return visit(key, record)
	})
}

// CommitJSON commits one record, in JSON.
func CommitJSON[T any](s *Store, bucket Bucket, key string, record T) error {
	value, err := json.Marshal(record)
	if err != nil {
		return err
	}
	return s.Commit(Write{Bucket: bucket, Key: key, Value: value})
}
