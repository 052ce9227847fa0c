package mesos

import (
	"fmt"
	"strings"
)

const (
	escapedInVolumeIDs = " $&+,/:;=?@\"<>#%{}|\\^~[]`"
	maxFileName        = 255
)

// VolumeDirName is the name of the directory in which an agent looks for a
// volume's mounts. It refuses an ID that cannot have a directory of its own.
func VolumeDirName(id string) (string, error) {
	if id == "" || id == "." || id == ".." {
		return "", fmt.Errorf("the volume ID %q cannot name a directory", id)
	}
	var name strings.Builder
	for _, c := range []byte(id) {
		if c < 0x20 || c > 0x7f || strings.IndexByte(escapedInVolumeIDs, c) >= 0 {
			fmt.Fprintf(&name, "%%%02X", c)
		} else {
			name.WriteByte(c)
		}
	}
	if name.Len() > maxFileName {
		return "", fmt.Errorf("the volume ID %.40q... needs a directory name of %d bytes, and the limit is %d",
			id, name.Len(), maxFileName)
	}
	return name.String(), nil
}
