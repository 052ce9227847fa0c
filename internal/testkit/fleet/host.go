package fleet

import (
	"net/http"
	"time"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/api/node/backupapi"
	"github.com/stowage/stowage/internal/api/node/deviceapi"
	"github.com/stowage/stowage/internal/base/version"
	"github.com/stowage/stowage/internal/storage/claim"
	"github.com/stowage/stowage/mesos/agentpb"
)

const providerName = "local"

// Host is an agent with one provider.
type Host struct {
	Name string
	// Free is the room in each profile's pool. A profile draws on the drive group of its name, if a device is in that.
	Free      map[string]int64
	Volumes   []*Volume
	Jobs      []node.Job
	Snapshots []node.Snapshot
	Policies  []backupapi.Status
	Devices   []deviceapi.Device

	// Hung has the host take requests and never answer, as when its network is cut.
	Hung bool
	// ServeDown takes the provider from the master, and the admin API from the host.
	ServeDown bool
	// Disconnected and then Unreachable are what the master makes of an agent that has gone.
	Disconnected, Unreachable bool

	address string
}

// Volume is a named, mounted volume. Its ID is its name with "id-" before it.
type Volume struct {
	Name, Profile string
	Size, Used    int64
	// Task is the name of the task that uses it, if any.
	Task, Problem string
}

func (v *Volume) ID() string { return "id-" + v.Name }

func (h *Host) agentID() string { return "agent-" + h.Name }

func (h *Host) providerID() string { return "provider-" + h.Name }

// hostAPI is both the agent's and the admin API.
func (f *Fleet) hostAPI(h *Host) http.Handler {
	mux, started := http.NewServeMux(), time.Now()
	answer(f, mux, node.StatusRoute, func() node.Status {
		return node.Status{Version: version.Version, AgentID: h.agentID(), Started: started, Providers: []node.Provider{{
			Name: providerName, ID: h.providerID(), Ready: true, Volumes: len(h.Volumes), Plugin: node.Plugin{Type: "simulated", Ready: true},
		}}}
	})
	answer(f, mux, node.VolumesRoute, h.details)
	answer(f, mux, node.ProfilesRoute, h.profiles)
	answer(f, mux, node.JobsRoute, func() []node.Job { return h.Jobs })
	answer(f, mux, node.SnapshotsRoute, func() []node.Snapshot { return h.Snapshots })
	answer(f, mux, backupapi.PoliciesRoute, func() []backupapi.Status { return h.Policies })
	answer(f, mux, deviceapi.DevicesRoute, func() []deviceapi.Device { return h.Devices })
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		f.mu.RLock()
		hung, down := h.Hung, h.ServeDown
		f.mu.RUnlock()
		call := &agentpb.Call{}
		switch isAgents := r.Method == http.MethodPost && readCall(r, call) == nil; {
		case hung:
			<-r.Context().Done()
		case isAgents && call.GetType() == agentpb.Call_GET_HEALTH:
		case isAgents:
			http.Error(w, "it is simulated", http.StatusNotImplemented)
		case down:
			panic(http.ErrAbortHandler)
		default:
			mux.ServeHTTP(w, r)
		}
	})
}

func (h *Host) details() (details []node.Volume) {
	for _, v := range h.Volumes {
		detail := node.Volume{
			Provider: providerName, ProviderID: h.providerID(), ID: v.ID(), Name: v.Name, State: "PUBLISHED", Bytes: v.Size,
			UsedBytes: new(v.Used), Available: new(v.Size - v.Used), Problem: v.Problem,
		}
		for _, s := range h.Snapshots {
			if s.VolumeID == v.ID() {
				detail.SnapshotBytes += s.Bytes
			}
		}
		details = append(details, detail)
	}
	return details
}

func (h *Host) profiles() (profiles []node.Profile) {
	for name := range h.Free {
		profile := node.Profile{Name: name, Providers: []string{providerName}}
		for _, d := range h.Devices {
			if d.ClaimedBy == name {
				profile.Parameters = map[string]string{claim.GroupParameter: name}
			}
		}
		profiles = append(profiles, profile)
	}
	return profiles
}
