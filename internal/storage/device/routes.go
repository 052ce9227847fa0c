package device

import (
	"context"
	"net/http"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/api/node/deviceapi"
)

// Routes adds the device API to a node's admin API.
func (m *Manager) Routes(mux *http.ServeMux) {
	mux.Handle("GET "+deviceapi.DevicesRoute,
		node.Answer(func(r *http.Request) ([]deviceapi.Device, error) { return m.Devices(r.Context()) }))
	mux.Handle("POST "+deviceapi.RefreshRoute,
		node.Answer(func(r *http.Request) ([]deviceapi.Device, error) { return m.Refresh(r.Context()) }))
	mux.Handle("POST "+deviceapi.ReleaseRoute, node.Command(m.Release))
	mux.Handle("POST "+deviceapi.AdoptRoute, node.Command(m.Adopt))
	mux.Handle("POST "+deviceapi.ZapRoute, node.Command(m.Zap))
	mux.Handle("POST "+deviceapi.LightRoute, node.Command(m.Light))
	mux.Handle("GET "+deviceapi.GroupsRoute,
		node.Answer(func(*http.Request) ([]deviceapi.Group, error) { return m.Groups() }))
	mux.Handle("POST "+deviceapi.GroupsRoute, node.Command(m.Apply))
	mux.Handle("DELETE "+deviceapi.GroupsRoute+"/{name}",
		node.Answer(func(r *http.Request) (deviceapi.Group, error) { return m.RemoveGroup(r.PathValue("name")) }))
	mux.Handle("GET "+deviceapi.LabelsRoute, node.Answer(func(*http.Request) ([]string, error) { return m.Labels() }))
	mux.Handle(
		"POST "+deviceapi.LabelsRoute,
		node.Command(func(_ context.Context, change deviceapi.LabelChange) ([]string, error) {
			return m.ChangeLabels(change)
		}),
	)
}
