package node

import (
	"crypto/sha256"
	"crypto/subtle"
	"mime"
	"net/http"
	"strings"
)

// guard decides which requests reach an API.
type guard struct {
	// trusted is set for a unix socket, whose file mode has chosen the callers already.
	trusted bool
	// token is nil when only certificates admit a caller.
	token func() string
}

func (g guard) wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer answerPanic(w)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		switch {
		case fromWebPage(r):
			WriteError(w, Refusal(http.StatusForbidden, "this API refuses requests that a web page could have sent: use no Origin header, and Content-Type: %s", jsonType))
		case g.admits(r):
			next.ServeHTTP(w, r)
		case isHealthCheck(r):
			next.ServeHTTP(statusOnly{w}, r)
		default:
			w.Header().Set("WWW-Authenticate", `Bearer realm="stowage"`)
			WriteError(w, Refusal(http.StatusUnauthorized, "%s needs %s", r.Host, g.demand()))
		}
	})
}

// answerPanic tells the caller of a handler's fault, which the server would swallow.
func answerPanic(w http.ResponseWriter) {
	if cause := recover(); cause != nil {
		WriteError(w, Refusal(http.StatusInternalServerError, "a fault in Stowage: %v", cause))
	}
}

func (g guard) demand() string {
	if g.token == nil {
		return "a client certificate: see --cert-file and --key-file"
	}
	return "its admin token: see --admin-token-file"
}

func (g guard) admits(r *http.Request) bool {
	if g.trusted || r.TLS != nil && len(r.TLS.VerifiedChains) > 0 {
		return true
	}
	scheme, sent, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if g.token == nil || !strings.EqualFold(scheme, "Bearer") {
		return false
	}
	got, want := sha256.Sum256([]byte(sent)), sha256.Sum256([]byte(g.token()))
	return subtle.ConstantTimeCompare(got[:], want[:]) == 1
}

// fromWebPage matters because a browser presents its client certificate on any page's behalf.
func fromWebPage(r *http.Request) bool {
	if site := r.Header.Get("Sec-Fetch-Site"); r.Header.Get("Origin") != "" || site != "" && site != "none" {
		return true
	}
	mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	return mediaType == "text/plain" || mediaType == "application/x-www-form-urlencoded" || mediaType == "multipart/form-data"
}

// isHealthCheck names the routes whose status code, and no more, a load balancer may see.
func isHealthCheck(r *http.Request) bool {
	return (r.Method == http.MethodGet || r.Method == http.MethodHead) && (r.URL.Path == "/healthz" || r.URL.Path == "/readyz")
}

type statusOnly struct{ http.ResponseWriter }

func (statusOnly) Write(body []byte) (int, error) { return len(body), nil }
