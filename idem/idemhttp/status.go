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
	rt, err := m.namedRoute(r.URL.RawQuery)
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
		record, err = m.guard.Void(r.Context(), Name, id, idem.Note{By: "client"})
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
		}
		fmt.Fprintf(w, "{\"state\":%q}\n", record.State)
	}
}

// namedRoute finds the route in a status request's query. A wrong one must not pass for none: the
// answer would be about another key.
func (m *Middleware) namedRoute(rawQuery string) (*route, error) {
	query, err := url.ParseQuery(rawQuery)
	if err != nil || len(query["route"]) > 1 {
		return nil, errors.New("the query must hold one escaped route parameter, or none")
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
