// Package restic runs the program restic. Secrets reach it through its environment, and are cut from what it says.
package restic

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/stowage/stowage/internal/base/backoff"
)

const (
	// oldestMinor is the first 0.x that restores holes, and also tells its failures apart.
	oldestMinor = 18
	remedy      = "install restic 0.18 or later on this host, from restic.net or conda-forge"
	// stopPatience lets restic remove its lock.
	stopPatience = 10 * time.Second
	maxLineBytes = 1 << 20
	maxSaid      = 3
	maxSaidBytes = 500
)

// The failures that restic has an exit status for.
var (
	ErrMissing  = errors.New("there is no repository")
	ErrLocked   = errors.New("the repository is locked")
	ErrPassword = errors.New("the password does not open the repository")
)

var exitErrors = map[int]error{10: ErrMissing, 11: ErrLocked, 12: ErrPassword}

// Config says where a repository is, and how to get in. EnvFile may be empty.
type Config struct{ Location, PasswordFile, EnvFile, CacheDir string }

// Repository is a Config whose files have been read.
type Repository struct {
	config  Config
	program string
	env     []string
	hide    *strings.Replacer
	// LockPatience is how long a call waits for another restic that has the repository.
	LockPatience time.Duration
}

// New checks all that can be checked without the repository.
func New(ctx context.Context, config Config) (*Repository, error) {
	program, minor, err := find(ctx)
	if err != nil {
		return nil, err
	}
	if err := checkPassword(config.PasswordFile); err != nil {
		return nil, err
	}
	variables, err := readEnvFile(config.EnvFile)
	if err != nil {
		return nil, err
	}
	r := &Repository{config: config, program: program, env: inherited(), hide: hiding(variables)}
	if minor == oldestMinor {
		// Each copy of a volume has another device number, for which this version would store every directory again.
		r.env = append(r.env, "RESTIC_FEATURES=device-id-for-hardlinks")
	}
	r.env = append(append(r.env, "RESTIC_CACHE_DIR="+config.CacheDir), variables...)
	r.env = append(r.env, "RESTIC_REPOSITORY="+config.Location, "RESTIC_PASSWORD_FILE="+config.PasswordFile,
		"RESTIC_PROGRESS_FPS=2")
	return r, nil
}

func find(ctx context.Context) (program string, minor int, _ error) {
	program, err := exec.LookPath("restic")
	if err != nil {
		return "", 0, errors.New("the program restic is missing: " + remedy)
	}
	output, err := exec.CommandContext(ctx, program, "version").Output()
	var major int
	if err == nil {
		_, err = fmt.Sscanf(string(output), "restic %d.%d", &major, &minor)
	}
	switch {
	case err != nil:
		return "", 0, fmt.Errorf("%s does not tell its version: %w", program, err)
	case major == 0 && minor < oldestMinor:
		return "", 0, fmt.Errorf("%s is version 0.%d, which is too old: %s", program, minor, remedy)
	}
	return program, minor, nil
}

// call is one run of restic.
type call struct {
	args  []string
	dir   string
	stdin *os.File
	// stdout gets the output if it is set, and otherwise onMessage gets each line of it.
	stdout    io.Writer
	onMessage func(message)
	// strict ends restic at the first file that it cannot read or write.
	strict bool
}

// message is a line of restic's JSON.
type message struct {
	Type  string `json:"message_type"`
	Text  string `json:"message"`
	Item  string `json:"item"`
	Error struct {
		Text string `json:"message"`
	} `json:"error"`
	Total      int64  `json:"total_bytes"`
	Read       int64  `json:"bytes_done"`
	Restored   int64  `json:"bytes_restored"`
	Processed  int64  `json:"total_bytes_processed"`
	Added      int64  `json:"data_added_packed"`
	SnapshotID string `json:"snapshot_id"`
}

// run repeats a call that finds the repository locked, after removing the locks of restics that have died.
func (r *Repository) run(ctx context.Context, c call) error {
	delays := backoff.Delays{First: time.Second, Limit: time.Minute}
	for began, attempt := time.Now(), 1; ; attempt++ {
		err := r.once(ctx, c)
		if !errors.Is(err, ErrLocked) || attempt > 1 && time.Since(began) > r.LockPatience {
			return err
		}
		if attempt > 1 {
			if err := delays.Wait(ctx); err != nil {
				return err
			}
		}
		if failure := r.once(ctx, call{args: []string{"unlock"}}); failure != nil {
			return errors.Join(err, failure)
		}
	}
}

func (r *Repository) once(outer context.Context, c call) error {
	ctx, stop := context.WithCancel(outer)
	defer stop()
	cmd := exec.CommandContext(ctx, r.program, append([]string{"--json"}, c.args...)...) //nolint:gosec // No shell reads these.
	cmd.Env, cmd.Dir, cmd.Stdout = r.env, cmp.Or(c.dir, "/"), c.stdout
	if c.stdin != nil {
		cmd.Stdin = c.stdin
	}
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGINT) }, stopPatience
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}

	var said []string
	var flawed bool
	var readers lineReaders
	cmd.Stderr = readers.add(func(line []byte) {
		text, flaw := complaint(line)
		// What follows the first flaw, or the caller's end, is only that restic was stopped.
		if text = r.clean(text); text != "" && ctx.Err() == nil {
			said = append(said[max(0, len(said)-maxSaid+1):], text)
		}
		if flawed = flawed || flaw; flaw && c.strict {
			stop()
		}
	})
	if c.onMessage != nil {
		cmd.Stdout = readers.add(func(line []byte) {
			var m message
			if json.Unmarshal(line, &m) == nil {
				c.onMessage(m)
			}
		})
	}
	err := runTied(cmd)
	readers.wait()

	words := strings.Join(said, "; ")
	exit, _ := errors.AsType[*exec.ExitError](err)
	switch {
	case err == nil && (!flawed || !c.strict):
		return nil
	case outer.Err() != nil && words != "":
		return fmt.Errorf("%w: %s", context.Cause(outer), words)
	case outer.Err() != nil:
		return context.Cause(outer)
	case exit != nil && errors.Is(exitErrors[exit.ExitCode()], ErrLocked):
		return fmt.Errorf("%w: %s", ErrLocked, words)
	case exit != nil && exitErrors[exit.ExitCode()] != nil:
		return fmt.Errorf("%w at %s", exitErrors[exit.ExitCode()], r.config.Location)
	default:
		return fmt.Errorf("restic %s failed: %s", c.args[0], cmp.Or(words, fmt.Sprint(err)))
	}
}

// runTied keeps its thread, since the kernel kills the child when that ends.
func runTied(cmd *exec.Cmd) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cmd.Start(); err != nil {
		return err
	}
	// restic would inherit the daemon's protection, and a task be killed in its place when memory runs out.
	_ = os.WriteFile(fmt.Sprintf("/proc/%d/oom_score_adj", cmd.Process.Pid), []byte("500"), 0o600)
	return cmd.Wait()
}

// complaint reads a line of standard error. A flaw is an error after which restic would go on without some file.
func complaint(line []byte) (text string, flaw bool) {
	var m message
	if json.Unmarshal(line, &m) != nil {
		return string(line), false
	}
	if m.Type == "error" {
		return strings.TrimPrefix(m.Item+": "+cmp.Or(m.Error.Text, m.Text), ": "), true
	}
	return strings.TrimPrefix(m.Text, "Fatal: "), false
}

func (r *Repository) clean(text string) string {
	text = strings.Join(strings.Fields(r.hide.Replace(text)), " ")
	if len(text) > maxSaidBytes {
		// The cause comes after the path.
		text = text[:maxSaidBytes/2] + "..." + text[len(text)-maxSaidBytes/2:]
	}
	return strings.ToValidUTF8(text, "?")
}

// lineReaders hands each line of some streams to a function.
type lineReaders struct {
	writers []*io.PipeWriter
	running sync.WaitGroup
}

func (l *lineReaders) add(each func([]byte)) io.Writer {
	reader, writer := io.Pipe()
	l.writers = append(l.writers, writer)
	l.running.Go(func() {
		lines := bufio.NewReaderSize(reader, maxLineBytes)
		for {
			line, _, err := lines.ReadLine()
			if err != nil {
				return
			}
			each(line)
		}
	})
	return writer
}

func (l *lineReaders) wait() {
	for _, writer := range l.writers {
		_ = writer.Close()
	}
	l.running.Wait()
}
