package nfs

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/stowage/stowage/internal/spec/nfsspec"
)

const (
	rulesRoute     = "/v1/rules"
	maxUpdateBytes = 256 << 10
)

// Update carries new client rules from the scheduler to a running server. It is signed, so that
// the task needs no secret, and it names the task and counts up, so that it cannot be replayed.
type Update struct {
	Format     int              `json:"format"`
	Task       string           `json:"task"`
	Generation uint64           `json:"generation"`
	Exports    []nfsspec.Export `json:"exports"`
}

// seal returns the update's signature followed by its JSON.
func seal(update Update, key ed25519.PrivateKey) ([]byte, error) {
	body, err := json.Marshal(update)
	return append(ed25519.Sign(key, body), body...), err
}

// Send delivers an update to the server at address, and returns once its rules are in force.
func Send(ctx context.Context, address string, key ed25519.PrivateKey, update Update) error {
	sealed, err := seal(update, key)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+address+rulesRoute, bytes.NewReader(sealed))
	if err != nil {
		return err
	}
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(io.LimitReader(response.Body, 1<<10))
	if response.StatusCode != http.StatusNoContent {
		return fmt.Errorf("%s answered %s: %s", address, response.Status, strings.TrimSpace(string(text)))
	}
	return nil
}

// updated returns the settings after a sealed update.
func updated(s nfsspec.Settings, sealed []byte) (nfsspec.Settings, error) {
	if len(s.Key) != ed25519.PublicKeySize || len(sealed) < ed25519.SignatureSize ||
		!ed25519.Verify(s.Key, sealed[ed25519.SignatureSize:], sealed[:ed25519.SignatureSize]) {
		return s, errors.New("the update is not signed by this server's scheduler")
	}
	var update Update
	if err := json.Unmarshal(sealed[ed25519.SignatureSize:], &update); err != nil {
		return s, err
	}
	sameVolume := func(a, b nfsspec.Export) bool { return a.ID == b.ID && a.Volume == b.Volume && a.Path == b.Path }
	switch {
	case update.Task != s.Task:
		return s, errors.New("the update is for another task")
	case update.Generation < s.Generation:
		return s, errors.New("the update is older than the rules in force")
	case !slices.EqualFunc(nfsspec.WithoutRules(update.Exports), nfsspec.WithoutRules(s.Exports), sameVolume):
		return s, errors.New("only client rules can change without a restart")
	}
	s.Format, s.Generation, s.Exports = update.Format, update.Generation, update.Exports
	return s, s.Validate()
}
