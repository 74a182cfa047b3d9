package desk

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// Printable returns text as it is if a terminal would show it faithfully, and otherwise in quotes
// with escapes. Keys, scopes and replies are other people's bytes.
func Printable(text string) string {
	if utf8.ValidString(text) && !strings.ContainsFunc(text, unprintable) {
		return text
	}
	return strconv.Quote(text)
}

func unprintable(r rune) bool { return !strconv.IsPrint(r) }

// quote is text for a message: in quotes, and short.
func quote(text string) string {
	const most = 300
	if len(text) > most {
		return strconv.Quote(text[:most]) + "..."
	}
	return strconv.Quote(text)
}

// WriteJSON writes v as one line. Unlike encoding/json it also escapes the control characters
// above U+007E and the marks that turn text around.
func WriteJSON[T any](w io.Writer, v T) error {
	var plain, safe bytes.Buffer
	out := json.NewEncoder(&plain)
	out.SetEscapeHTML(false)
	if err := out.Encode(v); err != nil {
		return err
	}
	for _, r := range plain.String() {
		if r == '\n' || !unprintable(r) {
			safe.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&safe, `\u%04x`, unit)
		}
	}
	_, err := safe.WriteTo(w)
	return err
}

var plainWord = regexp.MustCompile(`^[\w./:@%+-]+$`)

// ShellWord quotes text for a POSIX shell.
func ShellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(Printable(text), "'", `'\''`) + "'"
}
