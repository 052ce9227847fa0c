package node

import (
	"context"
	"net/http"
)

// RepairRoute takes a POST of a RepairRequest, and answers with a Repair once that is over.
const RepairRoute = "/v1/volumes/repair"

// RepairRequest names a volume to repair.
type RepairRequest struct {
	ProviderID string `json:"providerId"`
	ID         string `json:"id"`
	// DiscardLog allows an xfs log that cannot be replayed to be dropped.
	DiscardLog bool `json:"discardLog,omitempty"`
}

// RepairOutcome is how a repair ended.
type RepairOutcome string

const (
	Clean    RepairOutcome = "clean"
	Repaired RepairOutcome = "repaired"
	// Unchecked means that no checker could be run.
	Unchecked RepairOutcome = "unchecked"
	// Damaged means that the volume cannot be used.
	Damaged RepairOutcome = "damaged"
)

// Repair is what a repair found and did.
type Repair struct {
	Outcome RepairOutcome `json:"outcome"`
	// Message says it in words.
	Message string `json:"message"`
	// Checker is the program that ran, and Output what it printed.
	Checker string `json:"checker,omitempty"`
	Output  string `json:"output,omitempty"`
	// LostAndFound counts the files and directories in the volume's lost+found.
	LostAndFound int64 `json:"lostAndFound"`
	Mounted      bool  `json:"mounted"`
}

func (c *Client) Repair(ctx context.Context, request RepairRequest) (repair Repair, err error) {
	err = c.Do(ctx, http.MethodPost, RepairRoute, request, &repair)
	return repair, err
}
