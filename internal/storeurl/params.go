package storeurl

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

// params are a URL's query. Reading one removes it, so that the driver gets the rest.
type params struct {
	rest  url.Values
	known []string
	err   error // the first bad value
}

func parseParams(query string) (*params, error) {
	p := &params{rest: url.Values{}}
	for pair := range strings.SplitSeq(query, "&") {
		name, value, ok := strings.Cut(pair, "=")
		if pair == "" {
			continue
		}
		if !ok {
			return nil, errors.New("a parameter has no value: write NAME=VALUE, and & in a value as %26")
		}
		// A + stays a +, as it does for libpq: generated passwords are full of them.
		if name = unescape(name); p.rest.Has(name) && name != "addr" {
			return nil, fmt.Errorf("the parameter %s is given twice", name)
		}
		p.rest.Add(name, unescape(value))
	}
	return p, nil
}

func param[T any](p *params, name string, value T, want string, parse func(string) (T, bool)) T {
	p.known = append(p.known, name)
	if !p.rest.Has(name) {
		return value
	}
	text := p.rest.Get(name)
	p.rest.Del(name)
	parsed, ok := parse(text)
	if !ok {
		p.err = cmp.Or(p.err, fmt.Errorf("%s=%s: want %s", name, text, want))
		return value
	}
	return parsed
}

func (p *params) text(name string) string {
	return param(p, name, "", "a value", func(s string) (string, bool) { return s, s != "" })
}

func (p *params) count(name string, value, least int) int {
	return param(p, name, value, fmt.Sprintf("a whole number, %d or more", least), func(s string) (int, bool) {
		n, err := strconv.Atoi(s)
		return n, err == nil && n >= least
	})
}

func (p *params) flag(name string, value bool) bool {
	return param(p, name, value, "true or false", func(s string) (bool, bool) {
		b, err := strconv.ParseBool(s)
		return b, err == nil
	})
}

func (p *params) duration(name string) time.Duration {
	return param(p, name, 0, "a duration such as 500ms", func(s string) (time.Duration, bool) {
		d, err := time.ParseDuration(s)
		return d, err == nil && d > 0
	})
}

// finish is for stores that have no driver to take the rest.
func (p *params) finish() error {
	if p.err == nil && len(p.rest) > 0 {
		return fmt.Errorf("unknown parameter %s: this store takes %s", slices.Min(slices.Collect(maps.Keys(p.rest))), strings.Join(p.known, ", "))
	}
	return p.err
}
