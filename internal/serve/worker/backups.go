package worker

import (
	"context"
	"errors"
	"net/http"
	"path/filepath"

	"github.com/google/uuid"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/api/node/backupapi"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/internal/serve/backup"
	"github.com/stowage/stowage/provider"
)

// startBackups comes after the metrics, and before any provider.
func (d *daemon) startBackups(mux *http.ServeMux) {
	m := backup.Open(filepath.Join(d.WorkDir.State(), "backups"), backupProviders{d}, d.Log)
	d.transfers[string(backupapi.BackupJob)], d.transfers[string(backupapi.RestoreJob)] = m.Save, m.Fill
	mux.HandleFunc("GET "+backupapi.PoliciesRoute, node.Answer(func(r *http.Request) ([]backupapi.Status, error) {
		return m.Status(r.Context(), r.URL.Query().Has("examine"))
	}))
	mux.HandleFunc("GET "+backupapi.BackupsRoute, node.Answer(func(r *http.Request) ([]backupapi.Backup, error) {
		return m.List(r.Context(), backupapi.Key{Role: r.URL.Query().Get("role"), Name: r.URL.Query().Get("policy")})
	}))
	mux.HandleFunc("POST "+backupapi.PoliciesRoute, refusing(m.Put))
	mux.HandleFunc("POST "+backupapi.OpenRoute, refusing(m.OpenRepository))
	mux.HandleFunc("POST "+backupapi.MembersRoute, refusing(m.PutMembers))
	mux.HandleFunc("POST "+backupapi.BackupsRoute, refusing(m.Create))
	mux.HandleFunc("POST "+backupapi.RestoreRoute, refusing(m.Restore))
	mux.HandleFunc("POST "+backupapi.VerifyRoute, refusing(m.Verify))
	mux.HandleFunc("POST "+backupapi.SpecRoute, refusing(m.Spec))
	d.metrics.WatchBackups(func() []backupapi.Status {
		ctx, cancel := context.WithTimeout(d.lifetime, scrapePatience)
		defer cancel()
		// State that cannot be read has no policies to report, and doctor says so.
		statuses, _ := m.Status(ctx, false)
		return statuses
	})
	d.tasks.Go(func() { m.Run(d.lifetime) })
}

// refusing answers an error that has no status with a conflict.
func refusing[Request, Reply any](handle func(context.Context, Request) (Reply, error)) http.HandlerFunc {
	return node.Command(func(ctx context.Context, request Request) (Reply, error) {
		reply, err := handle(ctx, request)
		if _, has := errors.AsType[*node.StatusError](err); err != nil && !has {
			err = node.Refusal(http.StatusConflict, "%w", err)
		}
		return reply, err
	})
}

type backupProviders struct{ *daemon }

func (d backupProviders) Inventory(ctx context.Context) []backup.Inventory {
	return gather(ctx, d.daemon, func(_ *instance, p *provider.Provider) []backup.Inventory {
		return []backup.Inventory{{ProviderID: p.ID(), Volumes: p.NamedVolumes(), Jobs: p.Jobs()}}
	})
}

func (d backupProviders) StartJob(ctx context.Context, providerID string, job *record.Job) (node.Job, error) {
	id, err := uuid.Parse(job.GetId())
	if err != nil {
		return node.Job{}, node.Refusal(http.StatusBadRequest, "a job's ID must be a UUID: %w", err)
	}
	job.Id = id.String()
	return order(ctx, d.daemon, providerID, func(i *instance, p *provider.Provider) (node.Job, error) {
		started, err := p.StartJob(job)
		return i.describeJob(started, p), err
	})
}
