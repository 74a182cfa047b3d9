package telemetry

import (
	"cmp"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"regexp"
	"strings"
)

const masked = "REDACTED"

// NewLogger returns a logger in the format "text" (the default) or "json", at the level "debug",
// "info" (the default), "warn" or "error". Code must not log secrets; in case some does, the logger
// masks attributes named like one, headers, and the passwords and queries of URLs in any text.
func NewLogger(w io.Writer, format, level string) (*slog.Logger, error) {
	name := cmp.Or(strings.ToLower(strings.TrimSpace(level)), "info")
	if name == "warning" {
		name = "warn"
	}
	var least slog.Level
	if least.UnmarshalText([]byte(name)) != nil {
		return nil, fmt.Errorf("log level %q is not debug, info, warn or error", level)
	}
	opts := &slog.HandlerOptions{Level: least, ReplaceAttr: mask}
	switch strings.ToLower(strings.TrimSpace(format)) {
	case "", "text":
		return slog.New(slog.NewTextHandler(w, opts)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(w, opts)), nil
	}
	return nil, fmt.Errorf("log format %q is not text or json", format)
}

var (
	secretName = regexp.MustCompile(`(?i)(authorization|cookie|password|secret|token|api.?key)$`)
	urlUser    = regexp.MustCompile(`(://)[^\s/"]*@`)
	urlQuery   = regexp.MustCompile(`(://[^\s?"]*\?)[^\s"]+`)
)

func mask(_ []string, a slog.Attr) slog.Attr {
	var text string
	switch a.Value.Kind() {
	case slog.KindString:
		text = a.Value.String()
	case slog.KindAny:
		switch v := a.Value.Any().(type) {
		case http.Header, *http.Request:
			return slog.String(a.Key, masked)
		case error, fmt.Stringer:
			text = fmt.Sprint(v)
		}
	default:
		return a
	}
	if secretName.MatchString(a.Key) {
		return slog.String(a.Key, masked)
	}
	if !strings.Contains(text, "://") {
		return a
	}
	text = urlUser.ReplaceAllString(text, "${1}"+masked+"@")
	return slog.String(a.Key, urlQuery.ReplaceAllString(text, "${1}"+masked))
}
