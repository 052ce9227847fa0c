package testcluster

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/stowage/stowage/internal/base/backoff"
)

// Exposure is all that a cluster shows, by where it shows it.
type Exposure map[string][]byte

// Having lists the places that have a text: as it is, in hexadecimal, or anywhere within base64.
func (e Exposure) Having(text string) (places []string) {
	forms := []string{text, hex.EncodeToString([]byte(text))}
	for skip := range 3 {
		rest := text[skip:]
		forms = append(forms, base64.StdEncoding.EncodeToString([]byte(rest[:len(rest)/3*3])))
	}
	for _, place := range slices.Sorted(maps.Keys(e)) {
		if slices.ContainsFunc(forms, func(form string) bool { return bytes.Contains(e[place], []byte(form)) }) {
			places = append(places, place)
		}
	}
	return places
}

// Each daemon is asked all of these, and refuses those that it does not have.
var (
	readingCalls = strings.Fields(`GET_HEALTH GET_FLAGS GET_VERSION GET_METRICS GET_LOGGING_LEVEL GET_STATE GET_AGENTS GET_AGENT
		GET_MASTER GET_FRAMEWORKS GET_EXECUTORS GET_TASKS GET_OPERATIONS GET_ROLES GET_WEIGHTS GET_QUOTA GET_CONTAINERS
		GET_MAINTENANCE_STATUS GET_MAINTENANCE_SCHEDULE GET_RESOURCE_PROVIDERS`)
	readingRoutes = strings.Fields(`/state /state-summary /frameworks /slaves /tasks /roles /weights /quota /flags /health /version
		/containers?show_nested=true&show_standalone=true /containerizer/debug /monitor/statistics /metrics/snapshot /files/debug
		/maintenance/status /maintenance/schedule /registrar(1)/registry /system/stats.json /__processes__`)
)

// Arguments returns the argument lists of the cluster's processes, by PID.
func (c *Cluster) Arguments() map[string][]byte {
	lists := map[string][]byte{}
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		// A process may end at any time.
		cwd, _ := os.Readlink(dir + "/cwd")
		list, _ := os.ReadFile(dir + "/cmdline")
		if strings.HasPrefix(cwd+"/", c.Dir+"/") || bytes.Contains(list, []byte(c.Dir)) {
			lists[filepath.Base(dir)] = list
		}
	}
	return lists
}

// WatchArguments begins to sample the arguments of the cluster's processes. search ends that, and adds what each endpoint
// answers, each file of a sandbox as the agent serves it, and every other file but the volumes and the scheduler's store.
func (c *Cluster) WatchArguments() (search func() Exposure) {
	seen, done := Exposure{}, make(chan struct{})
	sample := func() {
		for pid, list := range c.Arguments() {
			if place := "the arguments of process " + pid; !bytes.Contains(seen[place], list) {
				seen[place] = append(seen[place], list...)
			}
		}
	}
	ctx, stop := context.WithCancel(c.t.Context())
	go func() {
		defer close(done)
		for backoff.Sleep(ctx, 100*time.Millisecond) == nil {
			sample()
		}
	}()
	return func() Exposure {
		c.t.Helper()
		stop()
		<-done
		sample()
		c.askEverything(seen, c.Master)
		for _, node := range c.Nodes {
			c.askEverything(seen, node.URL)
		}
		c.readEverything(seen)
		return seen
	}
}

func (c *Cluster) askEverything(seen Exposure, daemon string) {
	c.t.Helper()
	for _, call := range readingCalls {
		seen[call+" at "+daemon] = c.fetch(daemon+"/api/v1", fmt.Sprintf(`{"type": %q}`, call))
	}
	for _, route := range readingRoutes {
		seen[daemon+route] = c.fetch(daemon+route, "")
	}
}

func (c *Cluster) readEverything(seen Exposure) {
	c.t.Helper()
	c.must(filepath.WalkDir(c.Dir, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return nil //nolint:nilerr // It has just been removed.
		case entry.IsDir() && (strings.HasSuffix(path, "pool") || entry.Name() == "mounts"):
			return fs.SkipDir
		case entry.Type().IsRegular() && entry.Name() != "scheduler.db":
			seen["the file "+path], _ = os.ReadFile(path)
		case entry.Type() != fs.ModeSymlink:
			return nil
		}
		for _, node := range c.Nodes {
			if strings.HasPrefix(path, node.WorkDir+"/slaves/") {
				seen["/files/download of "+path] = c.fetch(node.URL+"/files/download?path="+url.QueryEscape(path), "")
				seen["READ_FILE of "+path] = c.fetch(node.URL+"/api/v1",
					fmt.Sprintf(`{"type": "READ_FILE", "read_file": {"path": %q, "offset": 0}}`, path))
			}
		}
		return nil
	}))
}

// fetch posts a call, or gets the address if there is none. It returns the body of any answer.
func (c *Cluster) fetch(address, call string) []byte {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	method := http.MethodPost
	if call == "" {
		method = http.MethodGet
	}
	request, err := http.NewRequestWithContext(ctx, method, address, strings.NewReader(call))
	c.must(err)
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Accept", "application/json")
	response, err := http.DefaultClient.Do(request)
	c.must(err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	c.must(err)
	return body
}
