package vm

import (
	"testing"
)

const profilesWithReadOnly = `profile_matrix:
  default:
    csi_plugin_type_selector: {plugin_type: io.stowage.local}
    volume_capabilities: {mount: {fs_type: ext4}, access_mode: {mode: SINGLE_NODE_WRITER}}
  frozen:
    csi_plugin_type_selector: {plugin_type: io.stowage.local}
    volume_capabilities: {mount: {fs_type: ext4}, access_mode: {mode: SINGLE_NODE_READER_ONLY}}
`

func TestReadOnlyVolumesRefuseWrites(t *testing.T) {
	h := startHost(t)
	const refused = "touch data/new 2>&1 | grep -o 'Read-only file system'"

	// A framework asks for a volume read-only, for one task.
	h.InstallProgram("./e2e/vm/sharer")
	h.Run("stowage volume create shared --size 16MiB")
	h.Run("sharer RW daemon 'echo kept > data/f'")
	h.Run(`sharer RO nobody "grep kept data/f && ` + refused + `"`)
	path := h.path("shared")
	h.Expect("ls "+path+"; touch "+path+"/from-the-host", "f")

	// A profile makes a volume read-only for all.
	h.WriteFile("/etc/stowage/profiles.json", profilesWithReadOnly)
	h.Await("stowage pool ls | grep frozen")
	h.Run("stowage volume create frozen --size 16MiB --profile frozen")
	h.Expect(onVolume("frozen", refused), "Read-only file system")
	h.Run("stowage volume rm --purge frozen")
	h.expectHealthy()
}
