// Package operations is a provider's ledger: the resources that it offers, the operations that change
// them, and the statuses that Mesos has yet to acknowledge.
//
// The [Ledger] makes no calls and never waits. Each method changes memory and stages the same change
// for the next commit, at a cost that does not depend on the number of volumes.
//
// # The total
//
// The total has two kinds of resource. A pool is an amount of free space under a profile. A volume is
// one disk with an ID.
//
// # An operation's life
//
//  1. [Ledger.Accept] records it as pending.
//  2. [Ledger.Begin] sets its input aside, so that no other operation can take that.
//  3. [Ledger.Finish] replaces the input with the result. [Ledger.Fail] and [Ledger.Drop] leave the total as it was.
//  4. [Ledger.Acknowledge] moves it to a bounded history, once Mesos has its status.
//
// # Speculation
//
// Mesos applies RESERVE, UNRESERVE, CREATE and DESTROY to its own copy of the total before the provider
// has heard of them. If one of those does not finish, the two totals differ, and the ledger owes Mesos
// an update. [Ledger.Announce] returns the whole state under a new resource version. Operations that
// were sent under an older version are then dropped.
//
// # Changes that no operation asked for
//
// A [Revision] follows what the plugin reports. [Ledger.Replace] changes a volume that is under a
// hold. [Ledger.StartOver] readies the total for a new provider ID.
//
// The files in testdata show the total after each step of the usual stories.
package operations
