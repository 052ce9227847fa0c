package mirror

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// rsync forks, and the kernel would kill only its first process with ours. So a shell beside it kills the whole
// group when descriptor 3 closes.
const supervised = `(read -r _ <&3; kill -KILL 0) <&- >&- 2>&- 4<&- 5<&- 6<&- & exec "$0" "$@" 3<&-`

const (
	maxComplaintBytes = 1000

	exitPartial, exitVanished = 23, 24
)

// Check fails if this host cannot copy files.
func Check() error {
	_, err := findRsync()
	return err
}

func findRsync() (string, error) {
	path, err := exec.LookPath("rsync")
	if err != nil {
		return "", errors.New("rsync is not installed: install the package rsync, version 3.2 or later")
	}
	return filepath.EvalSymlinks(path)
}

// rsync is a running rsync, with all of its children.
type rsync struct {
	// in and out are its connection to the other end.
	in, out  *os.File
	lifeline *os.File
	// config is a file to remove at the end, or "".
	config string
	// ended is closed when every process has gone. The fields after it are set by then.
	ended      chan struct{}
	code       int
	complaints string
}

// starter gives a command its ends of the connection, and starts it.
type starter func(cmd *exec.Cmd, program string, in, out *os.File) error

// startRsync runs rsync in the volume's directory, which it also keeps open.
func startRsync(volume *os.File, args []string, start starter) (_ *rsync, err error) {
	program, err := findRsync()
	if err != nil {
		return nil, err
	}
	var ours, theirs [4]*os.File
	defer func() {
		for i := range theirs {
			if _ = theirs[i].Close(); err != nil {
				_ = ours[i].Close()
			}
		}
	}()
	const in, lifeline, out, stderr = 0, 1, 2, 3
	for i := range ours {
		if theirs[i], ours[i], err = os.Pipe(); err != nil {
			return nil, err
		}
		if i >= out {
			ours[i], theirs[i] = theirs[i], ours[i]
		}
	}
	for _, i := range []int{in, out} {
		// A small pipe is only slower.
		_, _ = unix.FcntlInt(theirs[i].Fd(), unix.F_SETPIPE_SZ, 4*chunkBytes)
	}
	cmd := exec.Command("/bin/sh", append([]string{"-c", supervised, program}, args...)...)
	cmd.Dir, cmd.Env = volume.Name(), []string{"PATH=/usr/bin:/bin", "LC_ALL=C"}
	cmd.Stderr, cmd.ExtraFiles = theirs[stderr], []*os.File{theirs[lifeline], volume}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := start(cmd, program, theirs[in], theirs[out]); err != nil {
		return nil, err
	}
	r := &rsync{in: ours[in], out: ours[out], lifeline: ours[lifeline], ended: make(chan struct{})}
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait() // ProcessState says how it ended.
		r.kill()
		close(exited)
	}()
	go func() {
		defer close(r.ended)
		defer ours[stderr].Close()
		// The first complaint is the cause, and the rest follow from it.
		text, _ := io.ReadAll(io.LimitReader(ours[stderr], maxComplaintBytes))
		_, _ = io.Copy(io.Discard, ours[stderr])
		<-exited
		r.code, r.complaints = cmd.ProcessState.ExitCode(), strings.ReplaceAll(strings.TrimSpace(string(text)), "\n", "; ")
	}()
	return r, nil
}

func (r *rsync) kill() { _ = r.lifeline.Close() }

// close returns once no process is left.
func (r *rsync) close() {
	r.kill()
	<-r.ended
	_, _ = r.in.Close(), r.out.Close()
	if r.config != "" {
		_ = os.Remove(r.config)
	}
}

// outcome waits for the end. A source in use has files that vanish or change their kind, which a later pass takes.
func (r *rsync) outcome(idle bool) error {
	<-r.ended
	if r.code == 0 || !idle && (r.code == exitPartial || r.code == exitVanished) {
		return nil
	}
	return fmt.Errorf("rsync ended with status %d: %s", r.code, r.complaints)
}

func isRoot() bool { return os.Geteuid() == 0 }

// serveFiles starts the sending end. Without root it has no chroot, but then the tasks are of the same user.
func serveFiles(volume *os.File) (*rsync, error) {
	text := "log file = /dev/null\nreverse lookup = no\n[volume]\npath = .\n" +
		"read only = yes\nnumeric ids = yes\nmunge symlinks = no\n"
	if isRoot() {
		text += "use chroot = yes\nuid = 0\ngid = 0\nopen noatime = yes\n"
	} else {
		text += "use chroot = no\n"
	}
	config, err := os.CreateTemp("", "stowage-rsyncd-")
	if err != nil {
		return nil, err
	}
	var r *rsync
	_, err = config.WriteString(text)
	if err = errors.Join(err, config.Close()); err == nil {
		args := []string{"--server", "--daemon", "--config=" + config.Name(), "."}
		r, err = startRsync(volume, args, func(cmd *exec.Cmd, _ string, in, out *os.File) error {
			cmd.Stdin, cmd.Stdout = in, out
			return cmd.Start()
		})
	}
	if err != nil {
		return nil, errors.Join(err, os.Remove(config.Name()))
	}
	r.config = config.Name()
	return r, nil
}

// fetchFiles starts the receiving end. It writes in place and deletes first, so a full volume needs no spare room.
func fetchFiles(volume *os.File) (*rsync, error) {
	args := []string{
		"--archive", "--hard-links", "--acls", "--xattrs", "--atimes", "--sparse", "--numeric-ids", "--inplace",
		"--delete-before", "--modify-window=-1", "--no-motd",
		// The connection is descriptors 5 and 6. The shell leaves at once, since rsync waits for it at the end.
		"--blocking-io", `--rsh=/bin/sh -c "exec 7<&0; cat <&5 & cat <&7 >&6 &" --`,
	}
	if isRoot() {
		// Any rule replaces rsync's own, which is the first of these. Other users cannot see the plugin's marks.
		args = append(args, "--filter=-x system.*", "--filter=-x trusted.stowage.*")
	}
	return startRsync(volume, append(args, "source::volume/", "./"), func(cmd *exec.Cmd, program string, in, out *os.File) error {
		cmd.ExtraFiles = append(cmd.ExtraFiles, in, out)
		return startJailed(cmd, program)
	})
}
