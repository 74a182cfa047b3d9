package retryhttp

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// route picks each attempt's endpoint. With none, attempts go where the request says.
type route struct {
	endpoints []*url.URL
	hopeless  []bool
	cursor    int
	pinned    bool
}

const noEndpoint = -1

func (t *Transport) route(req *http.Request) (route, error) {
	var endpoints []*url.URL
	for i, text := range t.Endpoints {
		u, err := url.Parse(strings.TrimSpace(text))
		if err != nil || defaultPort(u) == "" || u.Host == "" || u.User != nil || strings.Trim(u.Path, "/") != "" || u.RawQuery != "" {
			return route{}, invalid("Endpoints[%d] must be http://host[:port] or https://host[:port], with nothing else", i)
		}
		endpoints = append(endpoints, u)
	}
	named := slices.IndexFunc(endpoints, func(u *url.URL) bool { return sameOrigin(u, req.URL) })
	if named < 0 {
		return route{}, nil
	}
	r := route{endpoints: endpoints, hopeless: make([]bool, len(endpoints)), cursor: int(t.preferred.Load())}
	if hop := req.Response; hop != nil && hop.Request != nil {
		// A redirect means the replica that it names or, if it names none, the one that sent it.
		r.cursor = named
		if to, err := hop.Location(); err == nil {
			if i := slices.IndexFunc(endpoints, func(u *url.URL) bool { return sameOrigin(u, to) }); i >= 0 {
				r.cursor = i
			}
		}
	}
	return r, nil
}

func (t *Transport) prefer(endpoint int) {
	if endpoint != noEndpoint {
		t.preferred.Store(int64(endpoint))
	}
}

func (r *route) next() int {
	if len(r.endpoints) == 0 {
		return noEndpoint
	}
	i := r.cursor
	for range r.endpoints {
		if r.pinned {
			break
		}
		i, r.cursor = r.cursor, (r.cursor+1)%len(r.endpoints)
		if !r.hopeless[i] {
			break
		}
	}
	return i
}

// pin keeps every later attempt on one endpoint.
func (r *route) pin(endpoint int) { r.cursor, r.pinned = endpoint, true }

// ruleOut skips an endpoint from now on, and reports whether another is left to try.
func (r *route) ruleOut(endpoint int) bool {
	if endpoint == noEndpoint || r.pinned {
		return false
	}
	r.hopeless[endpoint] = true
	return slices.Contains(r.hopeless, false)
}

func (r *route) address(req *http.Request, endpoint int) {
	if endpoint == noEndpoint {
		return
	}
	to := r.endpoints[endpoint]
	if req.Host == req.URL.Host { // a Host that the caller chose stays
		req.Host = to.Host
	}
	req.URL.Scheme, req.URL.Host = to.Scheme, to.Host
}

func sameOrigin(a, b *url.URL) bool {
	return a.Scheme == b.Scheme && strings.EqualFold(a.Hostname(), b.Hostname()) &&
		cmp.Or(a.Port(), defaultPort(a)) == cmp.Or(b.Port(), defaultPort(b))
}

func defaultPort(u *url.URL) string {
	switch u.Scheme {
	case "http":
		return "80"
	case "https":
		return "443"
	}
	return ""
}
