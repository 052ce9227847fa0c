// Package lvm keeps volumes in an LVM volume group, through lvm2's commands.
//
// A logical volume is Stowage's only if both its name and its tag say so. All others are counted, and never touched.
//
//	stowage_vol-ID, stowage_snap-DIGEST   stowage.volume=ID   a volume or a snapshot
//	stowage_pool-RANDOM                   stowage.pool        a thin pool, which has room for all of its volumes in full
//	stowage_records-RANDOM                stowage.records     the plugin's records of volumes that are on the same disk
//	stowage_*                             stowage.scratch     space that is being zeroed
//
// Each disk has its own pool and records, so that its loss leaves the others' volumes working. Everything is marked to
// be skipped by activation, so that only the plugin brings it up.
package lvm

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

const (
	namePrefix = "stowage_"

	volumeTag  = "stowage.volume="
	poolTag    = "stowage.pool"
	recordsTag = "stowage.records"
	scratchTag = "stowage.scratch"
)

// IsGroupName reports whether LVM allows a volume group to have a name.
var IsGroupName = regexp.MustCompile(`^[A-Za-z0-9+_][A-Za-z0-9+_.-]{0,126}$`).MatchString

// volumeName digests a snapshot's ID, which can be too long for LVM or have a word that it reserves.
func volumeName(id string) string {
	if strings.HasPrefix(id, "vol-") {
		return namePrefix + id
	}
	sum := sha256.Sum256([]byte(id))
	return fmt.Sprintf("%ssnap-%x", namePrefix, sum[:12])
}

// GroupName names the volume group that a drive group makes, after the token of its first disk's claim.
func GroupName(driveGroup, token string) string {
	return fmt.Sprintf("%s%.24s_%.8s", namePrefix, driveGroup, token)
}

// IsMadeOfClaims reports whether a name is one that GroupName gives.
var IsMadeOfClaims = regexp.MustCompile(`^` + namePrefix + `.+_[0-9a-f]{8}$`).MatchString

func newName(kind string) string { return namePrefix + kind + "-" + strings.ToLower(rand.Text()[:8]) }

// ID is empty unless Stowage made the logical volume for a volume or a snapshot.
func (v Volume) ID() string {
	for _, tag := range v.tags {
		if id, ok := strings.CutPrefix(tag, volumeTag); ok && volumeName(id) == v.Name {
			return id
		}
	}
	return ""
}

func (v Volume) is(tag string) bool {
	return strings.HasPrefix(v.Name, namePrefix) && slices.Contains(v.tags, tag)
}

func (v Volume) isPool() bool { return v.is(poolTag) && v.chunk > 0 }

func (v Volume) isShelf() bool { return v.is(recordsTag) }

func (v Volume) isOurs() bool {
	return v.ID() != "" || v.is(poolTag) || v.isShelf() || v.is(scratchTag)
}

// mapperName is the device-mapper's name for a logical volume.
func mapperName(group, volume string) string {
	return strings.ReplaceAll(group, "-", "--") + "-" + strings.ReplaceAll(volume, "-", "--")
}

// IsOurDevice reports whether a device-mapper name is that of one of Stowage's logical volumes.
var IsOurDevice = regexp.MustCompile(`[^-](--)*-` + namePrefix + `(vol|snap|pool|records|scratch)--`).MatchString

// DiskUUID is the UUID of the physical volume on a claimed disk, which it takes from the claim's token.
func DiskUUID(token string) string {
	s := strings.ReplaceAll(token, "-", "")
	return strings.Join([]string{s[:6], s[6:10], s[10:14], s[14:18], s[18:22], s[22:26], s[26:]}, "-")
}
