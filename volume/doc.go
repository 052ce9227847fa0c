// Package volume takes a CSI plugin's volumes from created to mounted and back, and erases them.
//
// # States
//
// CSI mounts a volume in up to three steps: attach it to the host (ControllerPublishVolume), mount
// it once for the host (NodeStageVolume), and bind it where tasks find it (NodePublishVolume). Each
// step has a call that undoes it. A volume rests in one of four states, and six more say that a call
// may be under way:
//
//	         CONTROLLER_PUBLISH ->            NODE_STAGE ->            NODE_PUBLISH ->
//	CREATED                        NODE_READY               VOL_READY                    PUBLISHED
//	       <- CONTROLLER_UNPUBLISH          <- NODE_UNSTAGE          <- NODE_UNPUBLISH
//
// One pure function, nextStep, says which call comes next on the way to a goal. One loop, walk, saves
// the state that names the call, makes the call, and saves the state that follows. After a crash the
// same loop finds the state that names the call, and makes the call again. After a reboot it takes
// every mount for gone.
//
// PUBLISHED is only what the record believes. Before a task gets a volume, and before its files are
// erased, the [Manager] checks that the target is still the mount that it saw, and that it works.
//
// # Sequences
//
// Work on one volume runs one piece at a time. Different volumes never wait for each other.
//
// # Identity
//
// A volume's record also says whose it is, and a copy of that is kept outside the store. No task gets
// a volume before the copy is up to date. [Manager.Recall] reads it back when the store is lost or old.
//
// The files in testdata show each write and call, in order, for the usual stories.
package volume
