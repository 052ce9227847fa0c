package access

import (
	"bufio"
	"context"
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"sync"
)

// Before a client sends a token to an API, the API proves that it has the token already. The client sends
// a GET of ProofRoute with a random challenge. The answer has a ProofHeader for each of the API's tokens.
const (
	ProofRoute      = "/v1/proof"
	ChallengeHeader = "Stowage-Challenge"
	ProofHeader     = "Stowage-Proof"

	proofLabel = "EXPORTER-stowage-token-proof-1"
	// Anyone can ask for a proof, and test guesses of the token against it. Each guess costs this many rounds.
	proofRounds    = 200_000
	maxAnswerBytes = 64 << 10
)

// ErrUnproved means that a peer was not sent the token.
var ErrUnproved = errors.New("the peer has not proved that it is a Stowage API with this token, so the token was not sent")

// Token is a bearer token of Stowage's own APIs.
type Token struct {
	text string
	key  func() ([]byte, error)
}

// FollowToken is Refreshed for a token. It returns the same *Token for as long as the text is the same.
func FollowToken(read func() (string, error)) (func() *Token, error) {
	var last *Token
	return Refreshed(func() (*Token, error) {
		text, err := read()
		if err == nil && (last == nil || last.text != text) {
			last = &Token{text: text, key: sync.OnceValues(func() ([]byte, error) {
				return pbkdf2.Key(sha256.New, text, []byte(proofLabel), proofRounds, sha256.Size)
			})}
		}
		return last, err
	})
}

// Is compares in constant time.
func (t *Token) Is(text string) bool {
	got, want := sha256.Sum256([]byte(text)), sha256.Sum256([]byte(t.text))
	return hmac.Equal(got[:], want[:])
}

// Equal reports whether two tokens have the same text.
func (t *Token) Equal(other *Token) bool { return t.Is(other.text) }

// Prove answers the challenge in a request to ProofRoute.
func (t *Token) Prove(r *http.Request) (string, error) {
	server := r.Context().Value(http.LocalAddrContextKey).(net.Addr)
	return t.proof(r.Header.Get(ChallengeHeader), r.TLS, r.RemoteAddr, server.String())
}

// proof holds for one connection only, so an impostor cannot pass a challenge on to a real API.
func (t *Token) proof(challenge string, state *tls.ConnectionState, client, server string) (string, error) {
	key, keyErr := t.key()
	connection, err := identify(state, client, server)
	if err := errors.Join(keyErr, err); err != nil {
		return "", err
	}
	mac := hmac.New(sha256.New, key)
	fmt.Fprintf(mac, "%q %q", connection, challenge)
	return hex.EncodeToString(mac.Sum(nil)), nil
}

// identify returns what both ends of a connection know, and no other connection has.
func identify(state *tls.ConnectionState, client, server string) ([]byte, error) {
	if state != nil {
		return state.ExportKeyingMaterial(proofLabel, nil, sha256.Size)
	}
	// Without TLS the connection is on loopback, whose addresses recur in each machine and network namespace.
	boot, bootErr := os.ReadFile("/proc/sys/kernel/random/boot_id")
	namespace, err := os.Readlink("/proc/self/ns/net")
	return fmt.Appendln(boot, namespace, client, server), errors.Join(bootErr, err)
}

// demandProof challenges the peer of a new connection.
func (t *Token) demandProof(ctx context.Context, conn net.Conn, address string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+ProofRoute, nil)
	if err != nil {
		return err
	}
	challenge := rand.Text()
	request.Header.Set(ChallengeHeader, challenge)
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err := request.Write(conn); err != nil {
		return err
	}
	response, err := http.ReadResponse(bufio.NewReader(io.LimitReader(conn, maxAnswerBytes)), request)
	if err != nil {
		return fmt.Errorf("asking the peer for its proof: %w", errors.Join(ctx.Err(), err))
	}
	_ = response.Body.Close() // It reads the rest, and a connection that has failed fails the next request.

	var state *tls.ConnectionState
	if secure, ok := conn.(*tls.Conn); ok {
		state = new(secure.ConnectionState())
	}
	want, err := t.proof(challenge, state, conn.LocalAddr().String(), conn.RemoteAddr().String())
	if err != nil {
		return err
	}
	proofs := response.Header.Values(ProofHeader)
	switch {
	case slices.ContainsFunc(proofs, func(got string) bool { return hmac.Equal([]byte(got), []byte(want)) }):
		return nil
	case len(proofs) > 0:
		return fmt.Errorf("%w: check --admin-token-file; behind a proxy or a tunnel, see --trust-admin", ErrUnproved)
	}
	return fmt.Errorf("%w: it may take only client certificates, or be an older Stowage: see --trust-admin", ErrUnproved)
}
