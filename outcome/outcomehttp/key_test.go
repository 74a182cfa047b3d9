package outcomehttp_test

import (
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/onceward/onceward/outcome/outcomehttp"
)

func TestParseKey(t *testing.T) {
	longest := strings.Repeat("k", 255)
	for value, want := range map[string]string{
		`abc`: "abc", `"abc"`: "abc", " \tabc ": "abc", ` "a b" `: "a b", `" a "`: " a ", `a"b`: `a"b`, `a\b`: `a\b`,
		`"a\"b\\c"`: `a"b\c`, `"\\\\"`: `\\`, "order 7, part 2": "order 7, part 2",
		longest: longest, `"` + longest + `"`: longest, strings.Repeat("注", 255): strings.Repeat("注", 255),
	} {
		if got, err := outcomehttp.ParseKey(value); got != want || err != nil {
			t.Errorf("ParseKey(%q) = %q, %v; want %q", value, got, err, want)
		}
	}
	for value, cause := range map[string]string{
		``: "empty", `  `: "empty", `""`: "empty", `"`: "closing quote is missing", `"abc\"`: "closing quote is missing",
		`"abc\`: "closing quote is missing", `"a", "b"`: "text follows", `"a\nb"`: "backslash", "a\x00b": "control",
		"a\tb": "control", "a\u0085b": "control", "\xff": "UTF-8", longest + "k": "255", strings.Repeat(longest, 1000): "255",
	} {
		if _, err := outcomehttp.ParseKey(value); !errors.Is(err, outcomehttp.ErrBadKey) || !strings.Contains(err.Error(), cause) {
			t.Errorf("ParseKey(%.20q): %v; want an error about %q", value, err, cause)
		}
	}
}

func TestKey(t *testing.T) {
	const key, alt = outcomehttp.KeyHeader, outcomehttp.AltKeyHeader
	for _, c := range []struct {
		header      http.Header
		want, cause string
	}{
		{header: nil},
		{header: http.Header{key: {"a"}}, want: "a"},
		{header: http.Header{alt: {`"a"`}}, want: "a"},
		{header: http.Header{key: {"a"}, alt: {`"a"`}}, want: "a"},
		{header: http.Header{key: {"a"}, alt: {"b"}}, cause: "different keys"},
		{header: http.Header{key: {"a", "a"}}, cause: "the Idempotency-Key header is repeated"},
		{header: http.Header{key: {"a"}, alt: {"a", "b"}}, cause: "the X-Idempotency-Key header is repeated"},
		{header: http.Header{key: {""}, alt: {"a"}}, cause: "empty"},
	} {
		got, err := outcomehttp.Key(c.header)
		if got != c.want || (err == nil) != (c.cause == "") || err != nil && !strings.Contains(err.Error(), c.cause) {
			t.Errorf("Key(%v) = %q, %v; want %q, %q", c.header, got, err, c.want, c.cause)
		}
	}
}

func TestReadingHeadersAllocatesNothing(t *testing.T) {
	h := http.Header{outcomehttp.KeyHeader: {`"abc"`}, outcomehttp.StatusHeader: {"succeeded"}}
	if n := testing.AllocsPerRun(100, func() {
		_, _ = outcomehttp.Key(h)
		outcomehttp.Classify(http.StatusOK, h, true)
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func FuzzQuoteKey(f *testing.F) {
	for _, seed := range []string{`a`, `"a"`, `\`, `"\\\""`, `" "`, strings.Repeat(`\`, 255)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		key, err := outcomehttp.ParseKey(value)
		if err != nil {
			return
		}
		if again, err := outcomehttp.ParseKey(outcomehttp.QuoteKey(key)); again != key {
			t.Errorf("%q came back as %q, %v", key, again, err)
		}
	})
}
