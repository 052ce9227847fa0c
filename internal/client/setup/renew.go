package setup

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/base/pki"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/client/status"
)

// Renewal is the outcome for one certificate.
type Renewal struct {
	// Name is a host's, or "scheduler" or "admin".
	Name    string    `json:"name"`
	Result  Result    `json:"result"`
	Expires time.Time `json:"expires,omitzero"`
	Reason  string    `json:"reason,omitempty"`
}

type Result string

const (
	Renewed Result = "renewed"
	// Skipped is for a host that was set up by hand.
	Skipped Result = "skipped"
	Failed  Result = "failed"
)

// RenewOwn renews the first host's certificates in their files, which works even when they have expired.
func RenewOwn(root Root, authority pki.Authority, lifetime time.Duration) (renewals []Renewal, _ error) {
	for _, h := range []holder{forAdmin, forScheduler, forHost} {
		old := root.certificate(h, authority.Certificate)
		if old == nil {
			return nil, fmt.Errorf("%s is missing, or not from this cluster's authority: run stowage init again", root.certFile(h))
		}
		renewed, err := authority.Renew(old, lifetime)
		if err == nil {
			err = write(root.certFile(h), pki.Encode(renewed), public)
		}
		if err != nil {
			return nil, err
		}
		renewals = append(renewals, Renewal{Name: pki.IdentityOf(old).Name, Result: Renewed, Expires: renewed.NotAfter})
	}
	return renewals, nil
}

// RenewHosts sends every other host a new certificate for the key that it has, so no secret travels.
func RenewHosts(
	ctx context.Context, c *cluster.Cluster, root Root, authority pki.Authority, lifetime time.Duration,
) (renewals []Renewal, _ error) {
	hosts, err := c.Hosts(ctx)
	if err != nil {
		return nil, err
	}
	if own := root.certificate(forHost, authority.Certificate); own != nil {
		hosts = slices.DeleteFunc(hosts, func(h *cluster.Host) bool { return h.Is(pki.IdentityOf(own).Name) })
	}
	for _, answer := range cluster.Each(hosts, func(host *cluster.Host) (time.Time, error) {
		return renewHost(ctx, c, host, authority, lifetime)
	}) {
		renewal := Renewal{Name: answer.Host.Name, Result: Renewed, Expires: answer.Value}
		switch err := answer.Err; {
		case errors.Is(err, errByHand), errors.Is(err, cluster.ErrAdminElsewhere):
			renewal.Result, renewal.Reason = Skipped, errByHand.Error()
		case errors.Is(err, cluster.ErrNoAdmin):
			// The master forgets a provider that is down, and with it the host's address.
			renewal.Result, renewal.Reason = Skipped, "it shows no sign of stowage serve"
		case status.Expired(err):
			renewal.Result, renewal.Reason = Failed, "its certificate has expired: use stowage host add and stowage join again"
		case err != nil:
			renewal.Result, renewal.Reason = Failed, err.Error()
		}
		renewals = append(renewals, renewal)
	}
	return renewals, nil
}

var errByHand = errors.New("it has no certificate from this cluster's authority")

func renewHost(
	ctx context.Context, c *cluster.Cluster, host *cluster.Host, authority pki.Authority, lifetime time.Duration,
) (none time.Time, _ error) {
	client, err := c.Admin(ctx, host)
	if err != nil {
		return none, err
	}
	shown, err := client.Certificate(ctx)
	if refusal, ok := errors.AsType[*node.StatusError](err); ok && refusal.Code == http.StatusNotFound {
		return none, errByHand
	} else if err != nil {
		return none, err
	}
	old, err := pki.Parse([]byte(shown.PEM))
	if err != nil {
		return none, err
	}
	// A host gets only its own certificate renewed, whatever it shows.
	if identity := pki.IdentityOf(old); identity.Role != pki.Host || !host.Is(identity.Name) {
		return none, fmt.Errorf("it shows the certificate of %q: use stowage host add and stowage join again", identity.Name)
	}
	renewed, err := authority.Renew(old, lifetime)
	if err == nil {
		err = client.Renew(ctx, renewed)
	}
	if err != nil {
		return none, err
	}
	return renewed.NotAfter, nil
}
