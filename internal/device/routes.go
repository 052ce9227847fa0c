package device

import (
	"context"
	"net/http"

	"github.com/stowage/stowage/internal/admin"
	"github.com/stowage/stowage/internal/device/api"
)

// Routes adds the device API to a node's admin API.
func (m *Manager) Routes(mux *http.ServeMux) {
	mux.Handle("GET "+api.DevicesRoute, answer(func(r *http.Request) ([]api.Device, error) { return m.Devices(r.Context()) }))
	mux.Handle("POST "+api.RefreshRoute, answer(func(r *http.Request) ([]api.Device, error) { return m.Refresh(r.Context()) }))
	mux.Handle("POST "+api.ReleaseRoute, command(m.Release))
	mux.Handle("POST "+api.ZapRoute, command(m.Zap))
	mux.Handle("POST "+api.LightRoute, command(m.Light))
	mux.Handle("GET "+api.GroupsRoute, answer(func(*http.Request) ([]api.Group, error) { return m.Groups() }))
	mux.Handle("POST "+api.GroupsRoute, command(m.Apply))
	mux.Handle("DELETE "+api.GroupsRoute+"/{name}", answer(func(r *http.Request) (api.Group, error) { return m.RemoveGroup(r.PathValue("name")) }))
	mux.Handle("GET "+api.LabelsRoute, answer(func(*http.Request) ([]string, error) { return m.Labels() }))
	mux.Handle("POST "+api.LabelsRoute, command(func(_ context.Context, change api.LabelChange) ([]string, error) { return m.ChangeLabels(change) }))
}

func answer[Reply any](handle func(*http.Request) (Reply, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if reply, err := handle(r); err != nil {
			admin.WriteError(w, err)
		} else {
			admin.WriteJSON(w, reply)
		}
	}
}

func command[Request, Reply any](handle func(context.Context, Request) (Reply, error)) http.HandlerFunc {
	return answer(func(r *http.Request) (none Reply, _ error) {
		var request Request
		if err := admin.ReadJSON(r, &request); err != nil {
			return none, err
		}
		return handle(r.Context(), request)
	})
}
