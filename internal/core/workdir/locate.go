package workdir

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const (
	layout = "1\n"
	// pointerSuffix ends the target of the link that Stowage leaves at the default path when the state is
	// elsewhere. A link that a person made there may lead to an empty directory, and this one may not.
	pointerSuffix = "/."
	// unfinishedName marks a copy that has not yet taken the place of its original.
	unfinishedName = ".unfinished-copy"
)

// New finds the state from the paths that a person gave, of which one may be empty. It changes nothing,
// and refuses paths with which Stowage would start blank although there is state.
func New(workDir, stateDir string) (Dir, error) {
	if workDir == "" && stateDir == "" {
		return Dir{}, errors.New("--work-dir is empty: give the agent's work directory")
	}
	work, workErr := absolute(workDir)
	given, stateErr := absolute(stateDir)
	if err := errors.Join(workErr, stateErr); err != nil {
		return Dir{}, err
	}
	if work == "" {
		d := Dir{root: resolve(given), chosen: true}.movedOut()
		return d, d.checkLayout()
	}
	d := At(work)
	if d.chosen = given != ""; d.chosen {
		if within(given, work) || within(work, given) {
			return Dir{}, overlap(given, work)
		}
		d.root = given
	}
	d.root = resolve(d.root)
	if err := d.followTraces(); err != nil {
		return Dir{}, err
	}
	if within(d.root, work) {
		return Dir{}, overlap(d.root, work)
	}
	if err := d.checkLayout(); err != nil {
		return Dir{}, err
	}
	return d.findParts()
}

func absolute(path string) (string, error) {
	if path == "" {
		return "", nil
	}
	return filepath.Abs(path)
}

func overlap(root, work string) error {
	return fmt.Errorf("the state directory %s and the work directory %s must not be inside each other, "+
		"so that the work directory can be deleted: choose another --state-dir", root, work)
}

func isStateDir(dir string) bool { return exists(filepath.Join(dir, layoutName)) }

func (d Dir) checkLayout() error {
	if found, err := os.ReadFile(filepath.Join(d.root, layoutName)); err == nil && string(found) != layout {
		return fmt.Errorf("the state directory %s has layout %.20q, and this Stowage reads layout %s",
			d.root, strings.TrimSpace(string(found)), strings.TrimSpace(layout))
	}
	return nil
}

// siblings are the default state directory, under each spelling of the work directory.
func (d Dir) siblings() []string {
	return slices.Compact(
		[]string{
			resolve(d.work) + siblingSuffix,
			filepath.Join(resolve(filepath.Dir(d.work)), filepath.Base(d.work)+siblingSuffix),
		},
	)
}

// traces returns the state directories that this work directory has used, and the links whose state is not there.
func (d Dir) traces() (roots, broken []string) {
	link := filepath.Join(d.work, stateName)
	if target, err := os.Readlink(link); err == nil && !exists(link) {
		broken = append(broken, link)
	} else if filepath.IsAbs(target) && isStateDir(filepath.Dir(target)) {
		roots = append(roots, resolve(filepath.Dir(target)))
	}
	for _, sibling := range d.siblings() {
		if target, err := os.Readlink(sibling); isStateDir(sibling) {
			roots = append(roots, resolve(sibling))
		} else if err == nil && (strings.HasSuffix(target, pointerSuffix) || !exists(sibling)) {
			broken = append(broken, sibling)
		}
	}
	return roots, broken
}

func (d *Dir) followTraces() error {
	roots, broken := d.traces()
	if len(roots) > 0 && !d.chosen {
		d.root = roots[0]
	}
	for _, root := range roots {
		if !sameFile(root, d.root) {
			return fmt.Errorf(
				"the state of %s is in %s, not in %s: give --state-dir %[2]s, or stop stowage serve and move that directory",
				d.work, root, d.root)
		}
	}
	if len(broken) > 0 && !exists(filepath.Join(d.root, stateName)) {
		target, _ := os.Readlink(broken[0])
		return fmt.Errorf(
			"the state of %s was in %s, and is not there now: mount its disk, or name its new place with --state-dir; if it is lost, delete the link %s",
			d.work, filepath.Clean(target), strings.Join(broken, " and "))
	}
	return nil
}

// movedOut is d with both parts in the state directory.
func (d Dir) movedOut() Dir {
	d.state, d.csi = filepath.Join(d.root, stateName), filepath.Join(d.root, csiName)
	return d
}

// findParts leaves in the work directory each part that has yet to move.
func (d Dir) findParts() (Dir, error) {
	out := d.movedOut()
	if !sameFile(d.state, out.state) && holdsStores(d.state) && isStateDir(d.root) && holdsStores(out.state) &&
		!exists(filepath.Join(out.state, unfinishedName)) {
		return Dir{}, twoStates(d.state, out.state)
	}
	if !isStateDir(d.root) && !d.chosen {
		return d, nil
	}
	if !holdsStores(d.state) && (exists(out.state) || !exists(d.state)) || sameFile(d.state, out.state) {
		d.state = out.state
	}
	if !exists(d.csi) || sameFile(d.csi, out.csi) {
		d.csi = out.csi
	}
	return d, nil
}

func holdsStores(dir string) bool {
	return slices.ContainsFunc([]string{"profiles.db", "providers", "devices"}, func(name string) bool {
		return exists(filepath.Join(dir, name))
	})
}

func twoStates(a, b string) error {
	return fmt.Errorf("both %s and %s hold state, and only one can be used: move the other away", a, b)
}
