package idemhttp

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/onceward/onceward/idem"
)

const statusPrefix = "/_onceward/keys/"

// serveStatus answers GET /_onceward/keys/{key} and POST /_onceward/keys/{key}/void.
func (m *Middleware) serveStatus(w http.ResponseWriter, r *http.Request) {
	segments := strings.SplitN(r.URL.EscapedPath(), "/", 6)
	void := len(segments) == 5 && segments[4] == "void"
	allowed := []string{http.MethodGet, http.MethodHead}
	if void {
		allowed = []string{http.MethodPost}
	}
	switch {
	case len(segments) != 4 && !void || unescapePath(segments[2]) != "keys":
		m.writeProblem(w, r, notFound.because("the key must be one path segment, with any slash escaped as %2F"))
		return
	case !slices.Contains(allowed, r.Method):
		w.Header().Set("Allow", strings.Join(allowed, ", "))
		m.writeProblem(w, r, wrongMethod.because("use "+allowed[0]))
		return
	}
	key := unescapePath(segments[3])
	if err := checkKey(key); err != nil {
		m.writeProblem(w, r, keyMalformed.because(err.Error()))
		return
	}
	rt, err := m.namedRoute(r)
	if err != nil {
		m.writeProblem(w, r, notFound.because(err.Error()))
		return
	}
	scope, ok := m.scopeOf(w, r, rt)
	if !ok {
		return
	}

	var record idem.Record
	if id := RecordKey(scope, rt.namespace(), key); void {
		record, err = m.guard.Void(r.Context(), Name, id, m.longest, idem.Note{By: "client"})
	} else {
		record, err = m.guard.Status(r.Context(), Name, id)
	}
	switch {
	case errors.Is(err, idem.ErrUnreadable):
		m.writeProblem(w, r, recordUnreadable)
	case err != nil:
		p := storeUnavailable
		p.detail = "The key's state could not be learnt. Ask again."
		m.writeProblem(w, r, p)
	case record.State != idem.Absent && record.State != idem.Void && !bytes.Equal(record.Owner, rt.identity.ownerOf(r, key)):
		m.writeProblem(w, r, otherCredentials)
	default:
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Cache-Control", "no-store")
		if record.State == idem.Absent {
			w.WriteHeader(http.StatusNotFound)
		} else {
			w.WriteHeader(http.StatusOK) // a router that has no such route may have preset 404
		}
		fmt.Fprintf(w, "{\"state\":%q}\n", record.State)
	}
}

// namedRoute finds the route in a status request's query. A wrong one must not pass for none: the
// answer would be about another key.
func (m *Middleware) namedRoute(r *http.Request) (*route, error) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil || len(query["route"])+len(query["request"]) > 1 {
		return nil, errors.New("the query may hold one escaped route or request parameter")
	}
	if query.Has("request") {
		return m.routeOfLine(query.Get("request"), r.Host)
	}
	name := strings.Join(strings.Fields(query.Get("route")), " ")
	if name == "" {
		return m.fallback, nil
	}
	if i := slices.IndexFunc(m.routes, func(rt *route) bool { return rt.name == name }); i >= 0 {
		return m.routes[i], nil
	}
	return nil, errors.New(`the route parameter is not the pattern of any route, such as "POST /webhooks/billing"`)
}

// routeOfLine serves a client that knows no patterns, only where it sent its Idempotency-Key.
func (m *Middleware) routeOfLine(line, host string) (*route, error) {
	method, target, _ := strings.Cut(line, " ")
	u, err := url.ParseRequestURI(target)
	if err != nil {
		return nil, errors.New(`the request parameter is not a method and a path, such as "POST /payments"`)
	}
	rt, _ := m.routeOf(&http.Request{Method: method, Host: host, URL: u})
	if !isWrite(method) || rt.key.kind != "" {
		return nil, errors.New("that request is not keyed by its Idempotency-Key header")
	}
	return rt, nil
}
