// Package configapi is the part of the admin API that lists and edits provider configs.
package configapi

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/serve/providerconfig"
)

// Route answers GET with []Item. POST adds the config in its body, PUT updates
// it, and DELETE of Route/NAME removes one; these answer with a Result.
const Route = "/v1/providers"

// Item is a config in force.
type Item struct {
	Type string `json:"type"`
	Name string `json:"name"`
	// Plugin is TYPE.NAME.
	Plugin   string          `json:"plugin"`
	File     string          `json:"file"`
	Config   json.RawMessage `json:"config"`
	Warnings []string        `json:"warnings"`
}

// Result says whether an edit had anything to do.
type Result struct {
	Name    string `json:"name"`
	Changed bool   `json:"changed"`
}

// Server edits a directory for the daemon that follows it.
type Server struct {
	Dir *providerconfig.Dir
	// Rescan has the daemon read the directory now.
	Rescan func()
	// MayUpdate and MayRemove say why a provider must stay as it is, if it must.
	MayUpdate func(ctx context.Context, c providerconfig.Config) error
	MayRemove func(ctx context.Context, key string) error
}

// Routes adds the handlers.
func (s Server) Routes(mux *http.ServeMux) {
	mux.HandleFunc("GET "+Route, s.list)
	mux.HandleFunc("POST "+Route, s.edit(s.add))
	mux.HandleFunc("PUT "+Route, s.edit(s.update))
	mux.HandleFunc("DELETE "+Route+"/{name}", s.remove)
}

func (s Server) list(w http.ResponseWriter, r *http.Request) {
	items := []Item{}
	for _, c := range s.Dir.Read().Configs {
		text, err := c.JSON()
		if err != nil {
			node.WriteError(w, err)
			return
		}
		if node.FromReader(r) {
			// A plugin's arguments and variables may hold secrets.
			text = nil
		}
		items = append(items, Item{
			Type: c.Info.GetType(), Name: c.Info.GetName(), Plugin: c.Vendor(), File: c.Path, Config: text, Warnings: append([]string{}, c.Warnings...),
		})
	}
	node.WriteJSON(w, items)
}

func (s Server) edit(apply func(context.Context, providerconfig.Config) (bool, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var body json.RawMessage
		if err := node.ReadJSON(r, &body); err != nil {
			node.WriteError(w, err)
			return
		}
		c, err := providerconfig.Parse("request", body)
		if err != nil {
			node.WriteError(w, node.Refusal(http.StatusBadRequest, "%w", err))
			return
		}
		changed, err := apply(r.Context(), c)
		s.answer(w, Result{Name: c.Info.GetName(), Changed: changed}, err)
	}
}

func (s Server) add(_ context.Context, c providerconfig.Config) (bool, error) { return s.Dir.Add(c) }

func (s Server) update(ctx context.Context, c providerconfig.Config) (bool, error) {
	if err := s.MayUpdate(ctx, c); err != nil {
		return false, node.Refusal(http.StatusConflict, "the provider %q stays as it is: %w", c.Info.GetName(), err)
	}
	return s.Dir.Update(c)
}

func (s Server) remove(w http.ResponseWriter, r *http.Request) {
	name := r.PathValue("name")
	key := providerconfig.ProviderType + "." + name
	if err := s.MayRemove(r.Context(), key); err != nil {
		node.WriteError(w, node.Refusal(http.StatusConflict, "the provider %q stays: %w", name, err))
		return
	}
	changed, err := s.Dir.Remove(key)
	s.answer(w, Result{Name: name, Changed: changed}, err)
}

func (s Server) answer(w http.ResponseWriter, result Result, err error) {
	switch {
	case errors.Is(err, providerconfig.ErrConflict):
		node.WriteError(w, node.Refusal(http.StatusConflict, "%w", err))
	case err != nil:
		node.WriteError(w, err)
	default:
		if result.Changed {
			s.Rescan()
		}
		node.WriteJSON(w, result)
	}
}
