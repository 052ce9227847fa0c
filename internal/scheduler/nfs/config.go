package nfs

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/google/uuid"

	"github.com/stowage/stowage/internal/spec/nfsspec"
)

// These paths are the same for every server, because each has a mount namespace of its own.
// So no path from a spec, or from the host, appears in the configuration either.
const (
	privateDir  = "/run/stowage-nfs"
	configFile  = privateDir + "/ganesha.conf"
	recoveryDir = privateDir + "/recovery"
	busSocket   = privateDir + "/bus"
)

// Under a shorter lease than this, in seconds, clients that are merely busy lose their open files.
const shortestLease = 10

func exportDir(id uint16) string { return fmt.Sprintf("%s/export-%d", privateDir, id) }

const busConfig = `<busconfig>
  <listen>unix:path=` + busSocket + `</listen>
  <auth>EXTERNAL</auth>
  <policy context="default">
    <allow own="*"/>
    <allow send_destination="*"/>
    <allow receive_sender="*"/>
  </policy>
</busconfig>
`

// Version 4.0 is on for clients that have nothing newer, such as libnfs.
const serverBlocks = `NFS_CORE_PARAM {
  NFS_Port = %d;%s
  Protocols = 4;
  Enable_NLM = false;
  Enable_RQUOTA = false;
  Enable_UDP = false;
}
NFSV4 {
  Minor_Versions = 0, 1, 2;
  Graceless = %t;
  Grace_Period = %d;
  Lease_Lifetime = %d;
  RecoveryBackend = fs;
  RecoveryRoot = "` + recoveryDir + `";
  Server_Scope = "stowage-%s";
  Server_Owner = "stowage-%[6]s";
  Only_Numeric_Owners = true;
}
NFS_KRB5 {
  Active_krb5 = false;
}
`

const exportKeys = `EXPORT {
  Export_Id = %d;
  Path = "%s";
  Pseudo = "%s";
  Protocols = 4;
  Transports = TCP;
  SecType = sys;
  Access_Type = None;
  Squash = Root_Squash;
  FSAL {
    Name = VFS;
  }
`

const clientBlock = `  CLIENT {
    Clients = %s;
    Protocols = 4;
    Access_Type = %s;
    Squash = %s;
  }
`

// configOf is Ganesha's configuration. Of a spec's text only an export's path is copied, and its characters are restricted.
// Clients resume with a server only if its identity is the one that they knew.
func configOf(s nfsspec.Settings, identity uuid.UUID, ganesha release) (string, error) {
	if err := s.Validate(); err != nil {
		return "", err
	}
	var b strings.Builder
	optional := ""
	if address, err := netip.ParseAddr(s.Bind); err == nil {
		optional = fmt.Sprintf("\n  Bind_Addr = %s;", address.Unmap())
	}
	if ganesha.atLeast(flusherRelease) {
		optional += "\n  Allow_Set_Io_Flusher_Fail = true;"
	}
	// A client must notice a restart, which takes it up to one lease, and then reclaim within the grace period.
	fmt.Fprintf(&b, serverBlocks, s.Port, optional, s.GraceSeconds == 0, s.GraceSeconds,
		max(shortestLease, s.GraceSeconds*2/3), identity)
	for _, export := range s.Exports {
		fmt.Fprintf(&b, exportKeys, export.ID, exportDir(export.ID), export.Path)
		for _, rule := range export.Clients {
			fmt.Fprintf(&b, clientBlock, strings.Join(rule.Patterns(), ", "), rule.GaneshaAccess(), rule.GaneshaSquash())
		}
		b.WriteString("}\n")
	}
	return b.String(), nil
}
