package metrics

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/stowage/stowage/internal/api/node"
)

var (
	sizeBytes      = volumeDesc("size_bytes", "Size of a volume.")
	snapshotBytes  = volumeDesc("snapshot_bytes", "What a volume's snapshots count for against its pool.")
	usedBytes      = volumeDesc("used_bytes", "Bytes in use in a mounted volume.")
	availableBytes = volumeDesc("available_bytes", "Bytes that can still be written to a mounted volume.")
	inodesUsed     = volumeDesc("inodes_used", "Files and directories in a mounted volume.")
	inodesFree     = volumeDesc("inodes_free", "Files and directories that can still be made in a mounted volume.")
)

func volumeDesc(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("stowage_volume_"+name, help, []string{"provider", "volume", "name"}, nil)
}

// collectUsage sends those of a volume's figures that are known.
func collectUsage(out chan<- prometheus.Metric, v node.Volume) {
	gauge := func(desc *prometheus.Desc, value *int64) {
		if value != nil {
			name := strings.ToValidUTF8(v.Name, "?")
			out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(*value), v.Provider, v.ID, name)
		}
	}
	if v.Bytes > 0 {
		gauge(sizeBytes, &v.Bytes)
		gauge(snapshotBytes, &v.SnapshotBytes)
	}
	gauge(usedBytes, v.UsedBytes)
	gauge(availableBytes, v.Available)
	gauge(inodesUsed, v.InodesUsed)
	gauge(inodesFree, v.InodesFree)
}
