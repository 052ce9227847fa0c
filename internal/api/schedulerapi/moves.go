package schedulerapi

import (
	"context"
	"net/http"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/api/node/moveapi"
)

const (
	// MoveRoute takes a POST of a Move, and answers with the source's node.Job.
	MoveRoute = "/v1/move"
	// PlacesRoute takes a POST of a PlacesQuery, and answers with Places. It changes nothing.
	PlacesRoute = "/v1/move/places"
)

// Move has the scheduler begin a live move of a member's volumes, stop the member when the copy is ready for that,
// and start it again wherever the volumes then are. Repeating it begins no second one.
type Move struct {
	Member string `json:"member"`
	// From and To are agent IDs.
	From  string        `json:"from"`
	To    string        `json:"to"`
	Order moveapi.Order `json:"order"`
}

// PlacesQuery asks where a member could run. It is refused if the member cannot be moved now.
type PlacesQuery struct {
	Member string `json:"member"`
	// Planned has the agent ID of each member that is to be moved before this one.
	Planned map[string]string `json:"planned,omitempty"`
}

// Places has a Place for each agent ID.
type Places map[string]Place

// Place is a host, as a home for one member.
type Place struct {
	// Obstacle says why the member could not run there, or is "".
	Obstacle string `json:"obstacle,omitempty"`
	// Peers counts the other members of its service there.
	Peers int `json:"peers,omitempty"`
}

func (c Client) Move(ctx context.Context, move Move) (job node.Job, err error) {
	err = c.do(ctx, http.MethodPost, MoveRoute, move, &job)
	return job, err
}

func (c Client) Places(ctx context.Context, query PlacesQuery) (places Places, err error) {
	err = c.do(ctx, http.MethodPost, PlacesRoute, query, &places)
	return places, err
}
