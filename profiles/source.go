package profiles

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/stowage/stowage/internal/base/document"
)

const (
	fetchTimeout = 30 * time.Second
	maxRedirects = 5
)

// source is where the document comes from.
type source struct {
	// name is fit for messages: a URL's query, which may hold a signature, is left out.
	name  string
	fetch func(context.Context) ([]byte, error)
}

// CheckSource reports what Open would refuse in Options.Source. It reads nothing.
func CheckSource(location string) error {
	_, err := newSource(location, nil)
	return err
}

func newSource(location string, transport http.RoundTripper) (source, error) {
	if location == "" {
		return source{name: "no document", fetch: func(context.Context) ([]byte, error) { return []byte("{}"), nil }}, nil
	}
	if path, isFile := strings.CutPrefix(location, "file://"); isFile || !strings.Contains(location, "://") {
		return source{name: path, fetch: func(context.Context) ([]byte, error) { return readFile(path) }}, nil
	}
	address, err := url.Parse(location)
	switch {
	case err != nil || address.Host == "" || address.Scheme != "http" && address.Scheme != "https":
		return source{}, errors.New("the profiles' location must be a path, or a file://, http:// or https:// URL")
	case address.User != nil:
		return source{}, errors.New("the profiles' URL must not hold credentials")
	}
	if transport == nil {
		transport = &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true}
	}
	client := &http.Client{Transport: transport, Timeout: fetchTimeout, CheckRedirect: checkRedirect}
	address.RawQuery, address.Fragment = "", ""
	name := address.String()
	return source{
		name:  name,
		fetch: func(ctx context.Context) ([]byte, error) { return download(ctx, client, location, name) },
	}, nil
}

func readFile(path string) ([]byte, error) {
	// Read only regular files, since opening a pipe would block for ever.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	return document.ReadFile(path)
}

func checkRedirect(next *http.Request, before []*http.Request) error {
	if len(before) > maxRedirects {
		return fmt.Errorf("more than %d redirects", maxRedirects)
	}
	if before[len(before)-1].URL.Scheme == "https" && next.URL.Scheme != "https" {
		return errors.New("a redirect would turn TLS off")
	}
	return nil
}

func download(ctx context.Context, client *http.Client, location, name string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, location, nil)
	if err != nil {
		return nil, err
	}
	response, err := client.Do(request)
	if err != nil {
		// Drop the outer error, which repeats the URL with its query.
		return nil, fmt.Errorf("%s: %w", name, errors.Unwrap(err))
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered %s", name, response.Status)
	}
	data, err := document.Read(name, response.Body)
	if _, placed := errors.AsType[*document.Error](err); err != nil && !placed {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return data, err
}
