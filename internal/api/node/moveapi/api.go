// Package moveapi is the part of a node's API that moves volumes to another host.
//
// An administrator gives the target an Invitation, and the source an Order with the same secret. From then on the
// source calls the target, which does nothing before that first call. So a command that dies half way leaves nothing.
package moveapi

import (
	"time"

	"github.com/stowage/stowage/internal/api/node"
)

const (
	// InvitationsRoute takes a POST of an Invitation.
	InvitationsRoute = "/v1/moves/invitations"
	// OrdersRoute takes a POST of an Order, and answers with the node.Job.
	OrdersRoute = "/v1/moves"
	// ArrivalsRoute, followed by the ID of an invitation, is for the source. Each call needs the secret, and is
	// answered with an Arrival. A PUT of []Source begins the target's job, and a DELETE cancels it.
	ArrivalsRoute = node.PeerRoutes + "arrivals/"
	// SealRoute, after that ID, takes a POST that has the copies take the names.
	SealRoute = "/seal"
	// PassRoute, after that ID and followed by a volume's index, takes a POST that becomes a connection for one pass.
	PassRoute = "/passes/"
	// PassProtocol is what that connection speaks.
	PassProtocol = "stowage-mirror-1"
)

// The kinds of job on the source, and on the target.
const (
	MoveJob    node.JobKind = "move"
	ReceiveJob node.JobKind = "receive"
)

// Invitation lets whoever has its secret fill these volumes, once.
type Invitation struct {
	// ID is a UUID, which the target's job gets.
	ID         string `json:"id"`
	Secret     string `json:"secret"`
	ProviderID string `json:"providerId"`
	Volumes    []Copy `json:"volumes"`
}

// Copy is a volume that the target is to make.
type Copy struct {
	Name      string `json:"name"`
	Role      string `json:"role"`
	Principal string `json:"principal,omitempty"`
	Profile   string `json:"profile"`
	Bytes     int64  `json:"bytes"`
}

// Order asks a host to move volumes. Repeating it starts no second job.
type Order struct {
	// ID is a UUID, which the source's job gets.
	ID         string `json:"id"`
	ProviderID string `json:"providerId"`
	// VolumeIDs are in the order of the invitation's volumes.
	VolumeIDs []string `json:"volumeIds"`
	// Live has the volumes copied while a task may use them, before they are held.
	Live bool `json:"live,omitempty"`
	// BytesPerSecond is 0 for no limit.
	BytesPerSecond int64  `json:"bytesPerSecond,omitempty"`
	Target         Target `json:"target"`
}

// Target is where a move goes.
type Target struct {
	Host string `json:"host"`
	// Address is that of the host's admin API. It is empty if the host is the source's own.
	Address      string `json:"address,omitempty"`
	InvitationID string `json:"invitationId"`
	Secret       string `json:"secret"`
}

// Source is what a copy takes over from its original.
type Source struct {
	ID      string    `json:"id"`
	Lineage string    `json:"lineage"`
	Named   time.Time `json:"named"`
	Block   bool      `json:"block,omitempty"`
}

// ArrivalState is how far the target's job has come.
type ArrivalState string

const (
	// Busy means that it is between two of the other states.
	Busy ArrivalState = "busy"
	// Receiving means that it takes passes.
	Receiving ArrivalState = "receiving"
	// Sealed means that the copies have the names, and that Mesos has been told.
	Sealed ArrivalState = "sealed"
	// Failed means that the copies will never have the names.
	Failed ArrivalState = "failed"
)

// Arrival is the target's side of a move.
type Arrival struct {
	State ArrivalState `json:"state"`
	// Message is why it has failed.
	Message string `json:"message,omitempty"`
}
