// Package ui is the read-only page of stowage ui. It renders status.Picture on the server, and a small script keeps
// the browser's copy current.
package ui

import (
	"bytes"
	"context"
	"embed"
	"errors"
	"fmt"
	"html/template"
	"net"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/stowage/stowage/internal/base/loopback"
	"github.com/stowage/stowage/internal/base/version"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/client/status"
)

// DefaultAddress is fixed, so that a link works in a colleague's stowage ui too.
const DefaultAddress = "127.0.0.1:5080"

//go:embed assets templates
var files embed.FS

// Options say where the page is served, and to whom besides root and this user.
type Options struct {
	// Listen is "" for DefaultAddress, or a free port if that is taken.
	Listen     string
	AllowUsers []string
}

// Server is a page that listens.
type Server struct {
	listener net.Listener
	callers  loopback.Callers
	cluster  *cluster.Cluster
	watcher  *status.Watcher
	pages    *template.Template

	mu    sync.Mutex
	index *index
}

// Listen checks the options, and takes the address.
func Listen(c *cluster.Cluster, options Options) (_ *Server, err error) {
	s := &Server{cluster: c, watcher: status.NewWatcher(c), callers: loopback.Callers{Command: "ui"}}
	if err := s.callers.Allow(options.AllowUsers); err != nil {
		return nil, err
	}
	if s.pages, err = template.New("").Funcs(functions).ParseFS(files, "templates/*.html"); err != nil {
		return nil, err
	}
	if s.listener, err = listen(options.Listen); err != nil {
		return nil, err
	}
	return s, nil
}

func listen(given string) (net.Listener, error) {
	if given == "" {
		listener, err := net.Listen("tcp", DefaultAddress)
		if errors.Is(err, syscall.EADDRINUSE) {
			return net.Listen("tcp", "127.0.0.1:0")
		}
		return listener, err
	}
	address, ok := loopback.ParseAddress(given)
	if !ok {
		return nil, fmt.Errorf("--listen %q: give a loopback address and a port, such as %s: "+
			"the page can tell who is calling only on this machine, so reach it from another with ssh -L", given, DefaultAddress)
	}
	listener, err := net.Listen("tcp", address.String())
	if err != nil {
		return nil, fmt.Errorf("%w: choose another address with --listen", err)
	}
	return listener, nil
}

// URL is the address of the first page.
func (s *Server) URL() string { return "http://" + s.listener.Addr().String() + "/" }

// Serve answers until ctx ends.
func (s *Server) Serve(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer cancel()
	watching.Go(func() { s.watcher.Run(ctx) })
	server := s.callers.Server(guard(s.routes()))
	context.AfterFunc(ctx, func() { _ = server.Close() })
	if err := server.Serve(s.listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func (s *Server) routes() http.Handler {
	mux := http.NewServeMux()
	for pattern, build := range pages {
		mux.HandleFunc("GET "+pattern, func(w http.ResponseWriter, r *http.Request) { s.answer(w, r, build) })
	}
	mux.HandleFunc("GET /assets/{name}", func(w http.ResponseWriter, r *http.Request) {
		http.ServeFileFS(w, r, files, "assets/"+r.PathValue("name"))
	})
	return mux
}

// frame is what the layout shows around each page.
type frame struct {
	Title, Section  string
	Content         template.HTML
	Master, Role    string
	Version, Search string
	Problems        problemCount
	// Stale is set while the picture may be out of date. Failure says why, if the master has said or refused anything.
	Stale   bool
	Failure string
	Taken   time.Time
}

func (s *Server) answer(w http.ResponseWriter, r *http.Request, build func(*index, *http.Request) page) {
	view := s.watcher.Latest(r.Context())
	f := frame{Master: s.cluster.Master.URL(), Role: s.cluster.Owner.Role, Version: version.Version, Stale: view.Stale()}
	if view.Err != nil {
		f.Failure = view.Err.Error()
	}
	p := page{title: "No answer from the master", template: "no-master", content: f, code: http.StatusServiceUnavailable}
	if view.Picture != nil {
		tag := fmt.Sprintf(`"%d"`, view.Picture.Taken.UnixNano())
		if !f.Stale {
			if w.Header().Set("ETag", tag); r.Header.Get("If-None-Match") == tag {
				w.WriteHeader(http.StatusNotModified)
				return
			}
		}
		x := s.indexOf(view.Picture)
		p, f.Taken, f.Problems = build(x, r), x.Taken, x.Count
	}
	f.Title, f.Section, f.Search = p.title, p.section, p.search
	var content, whole bytes.Buffer
	err := s.pages.ExecuteTemplate(&content, p.template, p.content)
	if err == nil {
		f.Content = template.HTML(content.String()) // The template has escaped it.
		err = s.pages.ExecuteTemplate(&whole, "layout", f)
	}
	if err != nil {
		http.Error(w, "a fault in Stowage: "+err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(max(p.code, http.StatusOK))
	_, _ = w.Write([]byte(strings.ToValidUTF8(whole.String(), "\uFFFD")))
}

// indexOf works once for each picture, however many tabs ask.
func (s *Server) indexOf(picture *status.Picture) *index {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.index == nil || s.index.Picture != picture {
		s.index = newIndex(picture, s.cluster.Owner)
	}
	return s.index
}
