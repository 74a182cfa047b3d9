package storeurl

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"
)

// A location is a store URL cut into parts. People paste passwords into URLs unescaped, and
// net/url then takes a part of one for the host or the path, and quotes it in errors. So the
// credentials come off first, and no parser ever sees them.
type location struct {
	scheme         string
	user, password string // as typed
	hasPassword    bool
	rest           string // "//host/path", or a file's path
	query          string
	ambiguous      bool // whether the last @ could end the credentials or lie in a parameter
}

var (
	schemePattern = regexp.MustCompile(`^([a-zA-Z][a-zA-Z0-9+.-]*):`)
	// queryPattern matches what stands between credentials and an @ inside a parameter's value.
	queryPattern = regexp.MustCompile(`^((\[[^\]]*\]|[\w.%-]*)(:\d+)?,?)*(/[^?@]*)?\?\w+=`)
	secretName   = regexp.MustCompile(`(?i)pass|pwd|secret|token`)
)

func split(text string) (l location) {
	text = strings.TrimSpace(text)
	m := schemePattern.FindStringSubmatch(text)
	if m == nil {
		return location{rest: text}
	}
	l.scheme, text = strings.ToLower(m[1]), text[len(m[0]):]
	if after, ok := strings.CutPrefix(text, "//"); ok && l.scheme != "sqlite" {
		// The credentials end at the last @ before the query.
		end := 0
		for strings.Contains(after[end:], "@") && !queryPattern.MatchString(after[end:]) {
			end += strings.Index(after[end:], "@") + 1
		}
		if last := strings.LastIndex(after, "@"); last >= end && !inParameter(after[end:last]) {
			end, l.ambiguous = last+1, true
		}
		if end > 0 {
			l.user, l.password, l.hasPassword = strings.Cut(after[:end-1], ":")
		}
		text = "//" + after[end:]
	}
	l.rest, l.query, _ = strings.Cut(text, "?")
	return l
}

// inParameter reports whether text ends within the value of a credible parameter.
func inParameter(text string) (ok bool) {
	_, query, _ := strings.Cut(text, "?")
	for pair := range strings.SplitSeq(query, "&") {
		name, _, _ := strings.Cut(pair, "=")
		if ok = knownName.MatchString(name); secretName.MatchString(name) {
			return true
		}
	}
	return ok
}

// unescape decodes %XX. Text with a % that starts no escape was plainly not escaped at all.
func unescape(text string) string {
	if plain, err := url.PathUnescape(text); err == nil {
		return plain
	}
	return text
}

// url rebuilds a server's URL, well escaped, with what is left of its parameters.
func (l location) url(query url.Values) (*url.URL, error) {
	address, ok := strings.CutPrefix(l.rest, "//")
	switch {
	case !ok:
		return nil, fmt.Errorf("want %s://USER:PASSWORD@HOST:PORT/DATABASE", l.scheme)
	case l.ambiguous:
		return nil, errors.New("it is unclear where the password ends: write @ as %40 and ? as %3F in passwords and parameters")
	case !wellFormed.MatchString(l.rest):
		return nil, fmt.Errorf("the host or port is not valid: want %s://USER:PASSWORD@HOST:PORT/DATABASE", l.scheme)
	}
	host, path, _ := strings.Cut(address, "/")
	u := &url.URL{Scheme: l.scheme, Host: unescape(host), Path: "/" + unescape(path), RawQuery: strings.ReplaceAll(query.Encode(), "+", "%20")}
	if l.hasPassword {
		u.User = url.UserPassword(unescape(l.user), unescape(l.password))
	} else if l.user != "" {
		u.User = url.User(unescape(l.user))
	}
	return u, nil
}

// wellFormed matches a list of hosts with an optional path. Anything else may be a stray password.
var wellFormed = regexp.MustCompile(`^//((\[[^\]]*\]|[\w.%-]*)(:\d{1,5})?(,|$|/[^@]*$))+$`)

const mask = "xxxxx"

// Redact returns url with its secrets masked. Of a malformed URL it shows little.
func Redact(url string) string {
	l := split(url)
	var b strings.Builder
	switch {
	case l.scheme == "sqlite" || l.scheme == "memory":
		b.WriteString(l.scheme + ":" + l.rest)
	case l.scheme == "" && !strings.ContainsAny(l.rest, ":=@"):
		return l.rest
	case !strings.HasPrefix(l.rest, "//"):
		return "(not a store URL)"
	case l.ambiguous || !wellFormed.MatchString(l.rest):
		return l.scheme + "://" + mask
	case l.hasPassword:
		b.WriteString(l.scheme + "://" + l.user + ":" + mask + "@" + l.rest[2:])
	case l.user != "": // alone, it is as likely a password as a name
		b.WriteString(l.scheme + "://" + mask + "@" + l.rest[2:])
	default:
		b.WriteString(l.scheme + ":" + l.rest)
	}
	separator := "?"
	for pair := range strings.SplitSeq(l.query, "&") {
		if name, _, _ := strings.Cut(pair, "="); secretName.MatchString(unescape(name)) {
			// What follows may be the rest of a password with an & in it.
			return b.String() + separator + name + "=" + mask
		} else if pair != "" {
			b.WriteString(separator + pair)
			separator = "&"
		}
	}
	return b.String()
}

// explain takes out of err any secret that a driver has quoted.
func (l location) explain(err error) error {
	secrets := []string{l.password}
	inSecret := false
	for pair := range strings.SplitSeq(l.query, "&") {
		name, value, _ := strings.Cut(pair, "=")
		if secretName.MatchString(unescape(name)) {
			secrets, inSecret = append(secrets, value), true
		} else if inSecret && !knownName.MatchString(name) {
			secrets = append(secrets, name)
		}
	}
	text := err.Error()
	for _, secret := range secrets {
		for _, form := range []string{secret, unescape(secret), url.QueryEscape(unescape(secret))} {
			// A password that is also the user's name or a word of the message would be given away
			// by its gaps.
			if len(form) >= 3 && form != l.user && form != "password" && !strings.Contains(l.scheme+l.rest, form) {
				text = strings.ReplaceAll(text, form, mask)
			}
		}
	}
	if text == err.Error() {
		return err
	}
	return errors.New(text)
}

// knownName matches what looks like a parameter's name, as opposed to the tail of a password.
var knownName = regexp.MustCompile(`^([a-z]+(_[a-z]+)+|ssl[a-z]+|addr|prefix|replicas|strict|table|migrate|username|user|host|port|tls|db)$`)
