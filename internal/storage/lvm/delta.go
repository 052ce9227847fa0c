package lvm

import (
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Range is a part of a volume, in bytes.
type Range struct{ Offset, Length int64 }

func parseDelta(output []byte) (changed []Range, err error) {
	var delta struct {
		Sectors int64 `xml:"data_block_size,attr"`
		Diff    *struct {
			Runs []struct {
				XMLName xml.Name
				Begin   int64 `xml:"begin,attr"`
				Length  int64 `xml:"length,attr"`
			} `xml:",any"`
		} `xml:"diff"`
	}
	if err := xml.Unmarshal(output, &delta); err != nil || delta.Sectors <= 0 || delta.Diff == nil {
		return nil, errors.Join(errors.New("cannot read what thin_delta printed"), err)
	}
	for _, run := range delta.Diff.Runs {
		if chunk := delta.Sectors * 512; run.XMLName.Local != "same" {
			changed = append(changed, Range{run.Begin * chunk, run.Length * chunk})
		}
	}
	return changed, nil
}

// thinID is the number by which an active thin volume's pool knows it.
func (m mapped) thinID() (string, error) {
	words, err := m.words(unix.DM_STATUS_TABLE_FLAG)
	if err != nil || len(words) < 2 {
		return "", errors.Join(fmt.Errorf("%s is not an active thin volume", m), err)
	}
	return words[1], nil
}

// Changes returns where two active volumes of one pool do not share their blocks.
func (g *Group) Changes(ctx context.Context, id, otherID string) (changed []Range, err error) {
	err = g.inSession(ctx, func(s *session, r *Report) (err error) {
		v, _ := r.Volume(id)
		left, leftErr := g.mapped(v.Name).thinID()
		right, rightErr := g.mapped(volumeName(otherID)).thinID()
		if err := errors.Join(leftErr, rightErr); err != nil {
			return err
		}
		metadata, err := (g.mapped(v.Pool) + "_tmeta").mustOpen(os.O_RDONLY)
		if err != nil {
			return err
		}
		defer metadata.Close()
		pool := g.mapped(v.Pool) + poolLayer
		tell := func(message string) error { return s.dmsetup("message", string(pool), "0", message) }
		// A pool has one snapshot of its metadata at most, and a kill may have left that behind.
		const heldRoot = 3
		if words, _ := pool.words(0); len(words) > heldRoot && words[heldRoot] != "-" {
			if err := tell("release_metadata_snap"); err != nil {
				return err
			}
		}
		if err := tell("reserve_metadata_snap"); err != nil {
			return err
		}
		output, err := s.run("thin_delta", "--metadata-snap", "--snap1", left, "--snap2", right, metadata.Name())
		if err := errors.Join(err, tell("release_metadata_snap")); err != nil {
			return err
		}
		changed, err = parseDelta(output)
		return err
	})
	return changed, err
}
