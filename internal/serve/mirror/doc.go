// Package mirror makes one volume an exact copy of another, in passes over a connection. Every pass but the last may
// run while the source is in use.
//
// rsync copies the files, and skips those whose size and mtime agree. Since a writer can set both, each pass begins
// with a list of what has changed since the pass before, by ctime. The receiver spoils its copies of those, so that
// rsync takes them again. A pass thus looks at every file, but reads only those that have changed.
//
// Neither end trusts a volume, or the other end. The sender is an rsync daemon in a chroot, which only reads. The
// receiver chooses rsync's options itself, and runs it in a jail that has only the target to write to.
package mirror
