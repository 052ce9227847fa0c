// Package provider is a storage resource provider for a Mesos agent. It offers a CSI plugin's
// capacity and volumes as disk resources, applies operations to them, and mounts volumes for tasks.
// [Run] is all that a program needs to have one.
//
// # The model
//
// The provider sits between three parties. The agent sends it events: apply this operation, publish
// these volumes. The plugin does the work on real storage. The store remembers what was intended and
// what came of it. Package operations keeps the ledger of resources and operations, and package
// volume keeps each volume's mounts. This package connects those two to the agent.
//
// Three rules make a crash at any point harmless:
//
//   - An intent is on disk before the plugin is called, and an outcome before Mesos is told.
//   - A call whose outcome is unknown is made again. CSI requires that to be safe.
//   - Recovery is no special mode. The provider loads its records, and goes on with what is pending.
//
// Work on one volume runs in the order of its arrival, in that volume's lane. Work on different
// volumes runs side by side. The provider's tasks take turns, and give way only when they wait for
// the disk, the plugin, the agent or a timer. So they need no locks, and all that one of them
// writes between two waits is one commit.
//
// Beside the operations, the provider keeps asking the plugin for its volumes and capacity. It uses
// an answer only as far as no operation has overtaken it, and tells Mesos of a change in an UPDATE_STATE.
//
// # Volumes outlive IDs
//
// Mesos forgets a provider's reservations when the agent gets a new ID. The provider does not: it
// announces each volume again under its name and role. A copy of those is kept beside the data, so
// this works after the store is lost too. A volume that nobody may use, because it is in the trash
// or an old task still has it open, is announced under a hold: a reservation to a role that no
// framework has.
//
// # Run and stowage serve
//
// Under Run, the subscription ends with the process, and an operation that is on its way at that
// moment can abort the agent. The command stowage serve avoids that by keeping the subscription in
// a second process. It uses [Start], with an [Agent] of its own.
package provider
