package lvm

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// LVM writes a new text of the metadata, and then the header that points at it, and never flushes a disk. So a power
// cut can leave the header without its text. If that hits every disk of a group, LVM no longer finds the group.

const backupDir = "/etc/lvm/backup"

// flush makes what a command wrote durable. A disk that cannot be opened is not one that the command wrote to.
func flush(disks []string) (failures error) {
	for _, path := range disks {
		if disk, err := os.Open(path); err == nil {
			failures = errors.Join(failures, disk.Sync(), disk.Close())
		}
	}
	return failures
}

// mend puts the text before back wherever one of the group is torn. The change that it held was never reported.
// Each disk gets its own: another may have kept only an older one than the kernel's thin pools have acted on.
func (s *session) mend(disks []string) (tried bool, failures error) {
	for _, path := range disks {
		torn, err := s.mendDisk(path)
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("the metadata on %s: %w", path, err))
		}
		tried = tried || torn
	}
	return tried, failures
}

func (s *session) mendDisk(path string) (torn bool, err error) {
	disk, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECT, 0)
	if err != nil {
		return false, err
	}
	defer disk.Close()
	areas, err := areasOf(uncached{disk})
	for i, a := range areas {
		if isTorn, err := a.isTorn(); err != nil {
			return torn, err
		} else if !isTorn {
			continue
		}
		torn = true
		texts, err := a.earlierTexts(s.Name)
		if err != nil {
			return true, err
		}
		backup, _ := os.ReadFile(filepath.Join(backupDir, s.Name)) // LVM may be set to keep none.
		if err := s.restoreFirst(withBackup(texts, backup), path, i+1); err != nil {
			return true, err
		}
	}
	return torn, err
}

var textVersion = regexp.MustCompile(`(?m)^\s*id = "(.*)"\n\s*seqno = (\d+)$`)

// withBackup puts LVM's backup first if it is newer. A command writes that as it ends, so its change was reported.
func withBackup(texts [][]byte, backup []byte) [][]byte {
	version := func(text []byte) (group string, number int) {
		if found := textVersion.FindSubmatch(text); found != nil {
			group = string(found[1])
			number, _ = strconv.Atoi(string(found[2]))
		}
		return group, number
	}
	if len(texts) > 0 {
		group, last := version(texts[0])
		if backedUp, number := version(backup); group != "" && backedUp == group && number > last {
			return slices.Insert(texts, 0, backup)
		}
	}
	return texts
}

// restoreFirst writes the first text that LVM finds whole to an area of a disk.
func (s *session) restoreFirst(texts [][]byte, disk string, areaNumber int) error {
	file := filepath.Join(lockDir, s.Name+".text")
	defer os.Remove(file)
	for _, text := range texts {
		if err := os.WriteFile(file, text, 0o600); err != nil {
			return err
		}
		// The command succeeds with any file, but describes only one that it can read.
		if about, err := s.lvm("vgcfgrestore", "--list", "--file", file, s.Name); err != nil {
			return err
		} else if !bytes.Contains(about, []byte("VG name:")) {
			continue
		}
		// It reads only this disk, and refuses it if that is also given under --devices.
		_, err := s.run("lvm", "pvck", "--config", "devices/use_devicesfile=0", "--yes", "--repairtype", "metadata",
			"--settings", fmt.Sprint("mda_num=", areaNumber), "--file", file, disk)
		return errors.Join(err, flush([]string{disk}))
	}
	return errors.New("it is damaged, and has no earlier text of this group")
}

// uncached reads a disk that is open for direct I/O. LVM writes that way, so the page cache may be out of date.
type uncached struct{ disk *os.File }

func (u uncached) ReadAt(into []byte, offset int64) (int, error) {
	const page = 4096
	lead := offset % page
	aligned, err := unix.Mmap(-1, 0, int(roundUp(lead+int64(len(into)), page)), unix.PROT_READ|unix.PROT_WRITE,
		unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return 0, err
	}
	defer func() { _ = unix.Munmap(aligned) }()
	if _, err := u.disk.ReadAt(aligned, offset-lead); err != nil {
		return 0, err
	}
	return copy(into, aligned[lead:]), nil
}
