package schedulerapi

import (
	"context"
	"errors"
	"net/http"
	"time"
)

// SecretsRoute answers GET with []Secret, and takes a POST of PutSecret. RemoveSecretRoute takes a Target.
// No route answers with a value.
const (
	SecretsRoute      = "/v1/secrets"
	RemoveSecretRoute = "/v1/secrets/remove"
)

// Secret is all that can be read of one.
type Secret struct {
	Name    string    `json:"name"`
	Created time.Time `json:"created"`
	Changed time.Time `json:"changed"`
	// UsedBy lists the sets that name it.
	UsedBy []string `json:"usedBy"`
}

// PutSecret creates a secret, or gives it another value.
type PutSecret struct {
	Name   string `json:"name"`
	Value  []byte `json:"value"`
	DryRun bool   `json:"dryRun,omitempty"`
}

// SecretChange answers PutSecret.
type SecretChange struct {
	Name   string `json:"name"`
	Action string `json:"action"`
	// Updates has the sets whose members restart. A dry run leaves them out.
	Updates []Change `json:"updates,omitempty"`
}

var errNoSecrets = errors.New("the scheduler is of a release without secrets: upgrade it first")

func (c Client) Secrets(ctx context.Context) (secrets []Secret, err error) {
	if err = c.do(ctx, http.MethodGet, SecretsRoute, nil, &secrets); unknownRoute(err) {
		err = errNoSecrets
	}
	return secrets, err
}

func (c Client) PutSecret(ctx context.Context, request PutSecret) (change SecretChange, err error) {
	if err = c.do(ctx, http.MethodPost, SecretsRoute, request, &change); unknownRoute(err) {
		err = errNoSecrets
	}
	return change, err
}
