package node

import (
	"mime"
	"net/http"
	"path"
	"strings"

	"github.com/stowage/stowage/internal/base/access"
	"github.com/stowage/stowage/internal/base/pki"
)

// readerHeader marks the request of a caller who may only read. Unlike a context, it passes through a proxy.
const readerHeader = "Stowage-Reader"

// FromReader reports whether a request came with the read-only token, or with another host's certificate.
// Its answer must then hold no secret.
func FromReader(r *http.Request) bool { return r.Header.Get(readerHeader) != "" }

// guard decides which requests reach an API.
type guard struct {
	// trusted is set for a unix socket, whose file mode has chosen the callers already.
	trusted bool
	// Either token may be nil.
	token, readToken func() *access.Token
	// own is nil without TLS.
	own *ownCertificate
}

func (g guard) wrap(next http.Handler) http.Handler {
	next = g.own.routes(next)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer answerPanic(w)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		caller := certified(r)
		r = r.Clone(r.Context())
		// A proxy drops the headers that Connection names.
		if r.Header.Del("Connection"); r.Header.Get("Upgrade") != "" {
			r.Header.Set("Connection", "Upgrade")
		}
		if r.Header.Del(hostHeader); caller.Role == pki.Host {
			r.Header.Set(hostHeader, caller.Name)
		}
		switch {
		case fromWebPage(r):
			WriteError(w, Refusal(http.StatusForbidden,
				"this API refuses requests that a web page could have sent: use no Origin header, and Content-Type: %s",
				jsonType))
		case r.URL.Path == access.ProofRoute:
			g.prove(w, r)
		case g.trusted || g.administers(caller) || bears(r, g.token):
			next.ServeHTTP(w, r)
		case caller.Role == pki.Host && isForPeers(r):
			r.Header.Set(readerHeader, "true")
			next.ServeHTTP(w, r)
		case caller.Role == pki.Host:
			serveReader(w, r, next, "the certificate of the host "+caller.Name+" can only read here: "+
				"run this where stowage init was run, or give an administrator's in --admin-cert-file")
		case bears(r, g.readToken):
			serveReader(w, r, next,
				"the read-only token cannot change anything or copy a store: give the admin token in --admin-token-file")
		case isHealthCheck(r):
			next.ServeHTTP(statusOnly{w}, r)
		default:
			w.Header().Set("WWW-Authenticate", `Bearer realm="stowage"`)
			WriteError(w, Refusal(http.StatusUnauthorized, "%s needs %s", r.Host, g.demand()))
		}
	})
}

// certified returns whose verified certificate a request came with. Without one, it has no role.
func certified(r *http.Request) pki.Identity {
	if r.TLS == nil || len(r.TLS.VerifiedChains) == 0 {
		return pki.Identity{}
	}
	return pki.IdentityOf(r.TLS.VerifiedChains[0][0])
}

func (g guard) administers(caller pki.Identity) bool {
	return caller.Role == pki.Administrator || caller.Role == pki.Host && caller == pki.IdentityOf(g.own.current().Leaf)
}

// prove shows a client that this API has the token which the client is about to send.
func (g guard) prove(w http.ResponseWriter, r *http.Request) {
	for _, token := range []func() *access.Token{g.token, g.readToken} {
		if token == nil {
			continue
		}
		proof, err := token().Prove(r)
		if err != nil {
			WriteError(w, err)
			return
		}
		w.Header().Add(access.ProofHeader, proof)
	}
	w.WriteHeader(http.StatusNoContent)
}

func serveReader(w http.ResponseWriter, r *http.Request, next http.Handler, refusal string) {
	if !isRead(r) || path.Clean(r.URL.Path) == StoreRoute {
		WriteError(w, Refusal(http.StatusForbidden, "%s", refusal))
		return
	}
	r.Header.Set(readerHeader, "true")
	next.ServeHTTP(w, r)
}

// answerPanic tells the caller of a handler's fault, which the server would swallow.
func answerPanic(w http.ResponseWriter) {
	if cause := recover(); cause != nil {
		WriteError(w, Refusal(http.StatusInternalServerError, "a fault in Stowage: %v", cause))
	}
}

func (g guard) demand() string {
	if g.token == nil && g.readToken == nil {
		return "a client certificate: run this as root, or see --admin-cert-file and --admin-key-file"
	}
	return "its admin token: see --admin-token-file"
}

func bears(r *http.Request, token func() *access.Token) bool {
	scheme, sent, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	return token != nil && strings.EqualFold(scheme, "Bearer") && token().Is(sent)
}

func isRead(r *http.Request) bool { return r.Method == http.MethodGet || r.Method == http.MethodHead }

// fromWebPage matters because a browser presents its client certificate on any page's behalf.
func fromWebPage(r *http.Request) bool {
	if site := r.Header.Get("Sec-Fetch-Site"); r.Header.Get("Origin") != "" || site != "" && site != "none" {
		return true
	}
	mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	return mediaType == "text/plain" || mediaType == "application/x-www-form-urlencoded" ||
		mediaType == "multipart/form-data"
}

// isHealthCheck names the routes whose status code, and no more, a load balancer may see.
func isHealthCheck(r *http.Request) bool {
	return isRead(r) && (r.URL.Path == HealthRoute || r.URL.Path == ReadyRoute)
}

// statusOnly drops an answer's body, and the headers that announce one.
type statusOnly struct{ http.ResponseWriter }

func (w statusOnly) WriteHeader(code int) {
	w.Header().Del("Content-Length")
	w.Header().Del("Content-Type")
	w.ResponseWriter.WriteHeader(code)
}

func (w statusOnly) Write(body []byte) (int, error) {
	// A handler need not call WriteHeader.
	w.Header().Del("Content-Length")
	return len(body), nil
}
