package backups

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"

	"github.com/stowage/stowage/internal/api/node/backupapi"
	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/base/document"
	"github.com/stowage/stowage/internal/base/errlist"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/spec"
)

// Spread gives each host those of the policies that it lacks, and the specs of the services whose volumes it backs up.
// It never passes on what a host says, so no host can send the volumes of others to a repository of its choice.
func Spread(ctx context.Context, c *cluster.Cluster, policies []backupapi.Policy, services []schedulerapi.Service) error {
	s, err := survey(ctx, c)
	if err != nil {
		return err
	}
	for _, answer := range eachSite(s.Sites, func(site Site) (struct{}, error) {
		news := slices.DeleteFunc(slices.Clone(policies), func(p backupapi.Policy) bool {
			return !p.Updated.After(site.Of(p.Key()).Updated)
		})
		if err := site.tellMembers(ctx, c.Owner.Role, policies, services); err != nil || len(news) == 0 {
			return struct{}{}, err
		}
		return struct{}{}, site.API.Do(ctx, http.MethodPost, backupapi.PoliciesRoute, news, nil)
	}) {
		if answer.Err != nil {
			err = errlist.Of(err, fmt.Errorf("%s: %w", answer.Host.Name, answer.Err))
		}
	}
	return err
}

// tellMembers gives a host only the specs of its own volumes, since a spec may hold secrets.
func (s Site) tellMembers(ctx context.Context, role string, policies []backupapi.Policy, services []schedulerapi.Service) error {
	members := backupapi.Members{Role: role, Specs: map[string]string{}, Volumes: map[string]backupapi.Membership{}}
	known := ""
	for _, status := range s.Policies {
		if status.Role == role {
			policies, known = append(slices.Clip(policies), status.Policy), status.MembersDigest
		}
	}
	for _, d := range cluster.Disks([]*cluster.Host{s.Host}) {
		if slices.ContainsFunc(policies, func(p backupapi.Policy) bool { return !p.Removed && Covers(p, d) }) {
			if err := addMembership(members, cluster.Describe(d).Name, services); err != nil {
				return err
			}
		}
	}
	if len(members.Volumes) == 0 && known == "" {
		return nil
	}
	content, err := json.Marshal(members)
	if members.Digest = fmt.Sprintf("%x", sha256.Sum256(content)); err != nil || members.Digest == known {
		return err
	}
	return s.API.Do(ctx, http.MethodPost, backupapi.MembersRoute, members, nil)
}

func addMembership(members backupapi.Members, volume string, services []schedulerapi.Service) error {
	for _, service := range services {
		if service.Spec == nil {
			continue
		}
		ordinal, owns := service.Spec.Owner(volume)
		if !owns {
			continue
		}
		text, err := document.YAML(service.Spec.Document())
		membership := backupapi.Membership{Service: service.Name}
		// An NFS server's exports have nothing to do with each other.
		if service.Spec.StatefulSet != nil {
			membership.Member = spec.MemberName(service.Name, ordinal)
		}
		members.Specs[service.Name], members.Volumes[volume] = string(text), membership
		return err
	}
	return nil
}
