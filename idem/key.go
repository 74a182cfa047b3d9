package idem

import (
	"fmt"
	"net/url"
	"strings"
)

// A Key names one run of an operation. Keys are comparable. The zero Key is invalid.
type Key struct{ text string }

// NewKey makes a key of any strings, not all empty. Parts never run together: ("a/b", "c") is not
// ("a", "b/c"). With its operation's name, a key's [Key.String] may take [MaxIDLen] bytes.
func NewKey(parts ...string) Key {
	var room [4]string
	escaped := room[:0]
	for _, part := range parts {
		escaped = append(escaped, escape(part))
	}
	return Key{strings.Join(escaped, "/")}
}

// ParseKey reads what [Key.String] wrote.
func ParseKey(s string) (Key, error) {
	parts, err := split(s)
	if err != nil {
		return Key{}, err
	}
	return NewKey(parts...), nil
}

// ParseID splits a record's id into its operation's name and its key.
func ParseID(id string) (name string, key Key, err error) {
	parts, err := split(id)
	if err != nil {
		return "", Key{}, err
	}
	name, key = parts[0], NewKey(parts[1:]...)
	if _, err := recordID(name, key); err != nil {
		return "", Key{}, err
	}
	return name, key, nil
}

// String joins the parts with "/". Within a part, "/", "%", spaces and all but printable ASCII are
// percent-encoded.
func (k Key) String() string { return k.text }

// Parts returns the strings that the key was made of.
func (k Key) Parts() []string {
	parts, _ := split(k.text) // escape made it, so it splits
	return parts
}

func split(s string) ([]string, error) {
	parts := strings.Split(s, "/")
	for i, part := range parts {
		var err error
		if parts[i], err = url.PathUnescape(part); err != nil {
			return nil, invalid("%q has a stray %%: write it as %%25", s)
		}
	}
	return parts, nil
}

func recordID(name string, key Key) (string, error) {
	if name == "" {
		return "", invalid("the operation has no name")
	}
	if strings.Trim(key.text, "/") == "" {
		return "", invalid("the key is empty")
	}
	id := escape(name) + "/" + key.text
	if len(id) > MaxIDLen {
		return "", invalid("the name and key take %d bytes, and the limit is %d", len(id), MaxIDLen)
	}
	return id, nil
}

func escape(s string) string {
	special := func(c byte) bool { return c <= ' ' || c > '~' || c == '/' || c == '%' }
	i := 0
	for i < len(s) && !special(s[i]) {
		i++
	}
	if i == len(s) {
		return s
	}
	out := append(make([]byte, 0, len(s)+16), s[:i]...)
	for _, c := range []byte(s[i:]) {
		if special(c) {
			out = fmt.Appendf(out, "%%%02X", c)
		} else {
			out = append(out, c)
		}
	}
	return string(out)
}
