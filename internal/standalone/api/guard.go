package api

import (
	"net/http"

	"github.com/stowage/stowage/internal/base/loopback"
)

// guard refuses what a web page could have caused: a request that names its origin, or
// one to a name that was pointed at loopback. Whoever gets past it can run commands.
func guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch site := r.Header.Get("Sec-Fetch-Site"); {
		case !loopback.Addressed(r):
			http.Error(w, "stowage standalone answers only to localhost and loopback addresses", http.StatusForbidden)
		case len(r.Header.Values("Origin")) > 0 || site != "" && site != "none":
			http.Error(w, "stowage standalone answers no requests from web pages", http.StatusForbidden)
		default:
			next.ServeHTTP(w, r)
		}
	})
}
