package idemhttp

import (
	"net/http"
	"path"
	"strings"
)

// Match returns the [Route.Match] of the route that r falls under, or "" if there is none.
func (m *Middleware) Match(r *http.Request) string {
	rt, _ := m.routeOf(r)
	return rt.name
}

// routeOf finds r's route, and the value of the wildcard that holds its key, if one does.
//
// Servers disagree on what a path means, and the one behind us is not known. So if any likely
// reading leads to a route that insists on keys, that route applies.
func (m *Middleware) routeOf(r *http.Request) (*route, string) {
	if len(m.routes) == 0 {
		return m.fallback, ""
	}
	t := target{method: strings.ToUpper(r.Method), host: hostOf(r.Host), path: r.URL.Path}
	if r.URL.RawPath != "" {
		t.path, t.escaped = r.URL.EscapedPath(), true
	}
	exact := t
	exact.path = cleanPath(t.path)
	best, value := m.first(exact)
	if best.key.kind != "" || !m.strict {
		return best, value
	}

	t.anyCase, t.escaped = true, false
	readings := [...]target{exact, t, t, t}
	readings[0].anyCase = true
	readings[1].path = cleanPath(r.URL.Path) // %2F and %2e decoded first
	readings[2].path = cleanPath(dropParameters(strings.ReplaceAll(r.URL.Path, `\`, "/")))
	readings[3].path = r.URL.Path // not cleaned: a wildcard may take ".."
	for i, reading := range readings {
		if i > 0 && reading == readings[0] {
			continue
		}
		for {
			// A catch-all that requires keys gives way to the route that knows where the key is.
			if rt, v := m.first(reading); rt.key.kind != "" || rt.requireKey && !best.requireKey {
				if best, value = rt, v; rt.key.kind != "" {
					return best, value
				}
			}
			if len(reading.path) < 2 || !strings.HasSuffix(reading.path, "/") {
				break
			}
			reading.path = strings.TrimRight(reading.path, "/")
		}
	}
	return best, value
}

func (m *Middleware) first(t target) (*route, string) {
	for _, rt := range m.routes {
		if value, ok := rt.pattern.match(t, rt.key.name); ok {
			return rt, value
		}
	}
	return m.fallback, ""
}

// cleanPath removes dot segments and doubled slashes, and keeps a final slash.
func cleanPath(p string) string {
	if !strings.HasPrefix(p, "/") {
		p = "/" + p
	}
	clean := path.Clean(p)
	switch {
	case clean == "/" || !strings.HasSuffix(p, "/"):
		return clean
	case clean == p[:len(p)-1]:
		return p
	default:
		return clean + "/"
	}
}

// dropParameters removes ";name=value" from each segment, as servlet containers do.
func dropParameters(p string) string {
	if !strings.Contains(p, ";") {
		return p
	}
	segments := strings.Split(p, "/")
	for i, s := range segments {
		segments[i], _, _ = strings.Cut(s, ";")
	}
	return strings.Join(segments, "/")
}

// isWrite reports whether keys apply to the method. Some servers take "post" for POST.
func isWrite(method string) bool {
	switch strings.ToUpper(method) {
	case http.MethodPost, http.MethodPatch, http.MethodPut, http.MethodDelete:
		return true
	}
	return false
}
