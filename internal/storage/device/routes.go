package device

import (
	"context"
	"net/http"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/api/node/deviceapi"
)

// Routes adds the device API to a node's admin API.
func (m *Manager) Routes(mux *http.ServeMux) {
	mux.Handle("GET "+deviceapi.DevicesRoute, answer(func(r *http.Request) ([]deviceapi.Device, error) { return m.Devices(r.Context()) }))
	mux.Handle("POST "+deviceapi.RefreshRoute, answer(func(r *http.Request) ([]deviceapi.Device, error) { return m.Refresh(r.Context()) }))
	mux.Handle("POST "+deviceapi.ReleaseRoute, command(m.Release))
	mux.Handle("POST "+deviceapi.AdoptRoute, command(m.Adopt))
	mux.Handle("POST "+deviceapi.ZapRoute, command(m.Zap))
	mux.Handle("POST "+deviceapi.LightRoute, command(m.Light))
	mux.Handle("GET "+deviceapi.GroupsRoute, answer(func(*http.Request) ([]deviceapi.Group, error) { return m.Groups() }))
	mux.Handle("POST "+deviceapi.GroupsRoute, command(m.Apply))
	mux.Handle("DELETE "+deviceapi.GroupsRoute+"/{name}", answer(func(r *http.Request) (deviceapi.Group, error) { return m.RemoveGroup(r.PathValue("name")) }))
	mux.Handle("GET "+deviceapi.LabelsRoute, answer(func(*http.Request) ([]string, error) { return m.Labels() }))
	mux.Handle("POST "+deviceapi.LabelsRoute, command(func(_ context.Context, change deviceapi.LabelChange) ([]string, error) { return m.ChangeLabels(change) }))
}

func answer[Reply any](handle func(*http.Request) (Reply, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if reply, err := handle(r); err != nil {
			node.WriteError(w, err)
		} else {
			node.WriteJSON(w, reply)
		}
	}
}

func command[Request, Reply any](handle func(context.Context, Request) (Reply, error)) http.HandlerFunc {
	return answer(func(r *http.Request) (none Reply, _ error) {
		var request Request
		if err := node.ReadJSON(r, &request); err != nil {
			return none, err
		}
		return handle(r.Context(), request)
	})
}
