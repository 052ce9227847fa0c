package blockdev

import (
	"os"
	"testing"
)

// Linux 5.15 and older ignore discard_max_bytes on a loop device, and offer discards unless the device has a key.
func TestKeepBlocksGivesTheDeviceAKeyButNoCipher(t *testing.T) {
	info := LoopOptions{KeepBlocks: true}.config(os.Stdin).Info
	if info.Encrypt_key_size == 0 || info.Encrypt_type != 0 {
		t.Errorf("the key has %d bytes, and the cipher is %d", info.Encrypt_key_size, info.Encrypt_type)
	}
	if (LoopOptions{}).config(os.Stdin).Info.Encrypt_key_size != 0 {
		t.Error("a disk's fence would lose its discards")
	}
}
