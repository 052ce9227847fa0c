// Package move carries volumes from one provider to another. A Sender does the transfers of the source's MOVE job,
// and calls the Receiver, which does those of the target's FILL job. All that either must remember is in its job.
package move
