package checkpoint

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
)

const (
	checksumBytes = 4
	digestBytes   = 16
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(bucket Bucket, key, value []byte) uint32 {
	place := append(append([]byte(bucket), 0), key...)
	return crc32.Update(crc32.Checksum(append(place, 0), castagnoli), castagnoli, value)
}

func seal(bucket Bucket, key, value []byte) []byte {
	sealed := make([]byte, 0, checksumBytes+len(value))
	return append(binary.BigEndian.AppendUint32(sealed, checksum(bucket, key, value)), value...)
}

func unseal(bucket Bucket, key, sealed []byte) ([]byte, error) {
	if len(sealed) < checksumBytes || binary.BigEndian.Uint32(sealed) != checksum(bucket, key, sealed[checksumBytes:]) {
		return nil, fmt.Errorf("%w: record %.80q in %.40q fails its checksum", ErrDamaged, key, bucket)
	}
	return sealed[checksumBytes:], nil
}

// digest summarises all records, and is kept up to date at a fixed cost for each write.
type digest struct{ records, sum uint64 }

func decodeDigest(b []byte) digest {
	return digest{records: binary.BigEndian.Uint64(b), sum: binary.BigEndian.Uint64(b[8:])}
}

func (d digest) encode() []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, d.records), d.sum)
}

func (d *digest) add(sealed []byte) {
	d.records++
	d.sum += uint64(binary.BigEndian.Uint32(sealed))
}

func (d *digest) remove(sealed []byte) {
	d.records--
	d.sum -= uint64(binary.BigEndian.Uint32(sealed))
}
