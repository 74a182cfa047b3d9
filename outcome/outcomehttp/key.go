package outcomehttp

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"unicode"
	"unicode/utf8"
)

// MaxKeyLength is the most characters that a key may have, not counting quotes and escapes.
const MaxKeyLength = 255

// ErrBadKey is wrapped by every error of [Key] and [ParseKey].
var ErrBadKey = errors.New("malformed idempotency key")

var errLongKey = badKey(fmt.Sprintf("it is longer than %d characters", MaxKeyLength))

// The key stays out of these messages: without credentials it is the caller's only secret.
func badKey(why string) error { return fmt.Errorf("%w: %s", ErrBadKey, why) }

// Key returns the idempotency key in a request's header, or "" if there is none. A header that is
// sent twice is an error, and so are different keys under [KeyHeader] and [AltKeyHeader].
func Key(h http.Header) (string, error) {
	var key string
	for _, name := range [...]string{KeyHeader, AltKeyHeader} {
		values := h[name]
		if len(values) == 0 {
			continue
		}
		if len(values) > 1 {
			return "", badKey(fmt.Sprintf("the %s header is repeated; send it once", name))
		}
		k, err := ParseKey(values[0])
		if err != nil {
			return "", err
		}
		if key != "" && k != key {
			return "", badKey(KeyHeader + " and " + AltKeyHeader + " hold different keys; send one of them")
		}
		key = k
	}
	return key, nil
}

// ParseKey reads a header value, quoted as a Structured Field string or bare. Either way the key is
// 1 to [MaxKeyLength] characters of UTF-8, none of them a control character.
func ParseKey(value string) (string, error) {
	key := strings.Trim(value, " \t")
	if len(key) > utf8.UTFMax*MaxKeyLength+len(`""`) {
		return "", errLongKey
	}
	if strings.HasPrefix(key, `"`) {
		var err error
		if key, err = unquote(key[1:]); err != nil {
			return "", err
		}
	}
	switch {
	case key == "":
		return "", badKey("it is empty")
	case !utf8.ValidString(key):
		return "", badKey("it is not valid UTF-8")
	case utf8.RuneCountInString(key) > MaxKeyLength:
		return "", errLongKey
	case strings.ContainsFunc(key, unicode.IsControl):
		return "", badKey("it holds a control character")
	}
	return key, nil
}

var (
	escaper   = strings.NewReplacer(`\`, `\\`, `"`, `\"`)
	unescaper = strings.NewReplacer(`\\`, `\`, `\"`, `"`)
)

// unquote reads what follows an opening quote.
func unquote(s string) (string, error) {
	escaped := false
	for i := 0; i < len(s); i++ {
		switch s[i] {
		case '\\':
			i++
			if i < len(s) && s[i] != '\\' && s[i] != '"' {
				return "", badKey("inside quotes, a backslash may only precede a quote or a backslash")
			}
			escaped = true
		case '"':
			if i != len(s)-1 {
				return "", badKey("text follows its closing quote")
			}
			if escaped {
				return unescaper.Replace(s[:i]), nil
			}
			return s[:i], nil
		}
	}
	return "", badKey("its closing quote is missing")
}

// QuoteKey writes a key as a quoted header value, which [ParseKey] reads back unchanged.
func QuoteKey(key string) string { return `"` + escaper.Replace(key) + `"` }

func hasKey(req *http.Request) bool {
	return req != nil && (req.Header.Get(KeyHeader) != "" || req.Header.Get(AltKeyHeader) != "")
}
