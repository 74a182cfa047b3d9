package telemetry

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
)

func TestLoggerMasksSecrets(t *testing.T) {
	for _, format := range []string{"", "JSON"} {
		var out bytes.Buffer
		logger, err := NewLogger(&out, format, " Warning ")
		if err != nil {
			t.Fatal(err)
		}
		logger.Info("SECRET below the level")
		logger.With("admin_token", "SECRET").WithGroup("request").Warn("cannot open redis://:SECRET@cache:6379/0",
			"Authorization", "Bearer SECRET", "X-Api-Key", []string{"SECRET"},
			"header", http.Header{"Cookie": {"SECRET"}},
			"url", &url.URL{Scheme: "https", Host: "ledger", Path: "/ask", RawQuery: "sig=SECRET"},
			"error", errors.New(`Get "postgres://app:p@SECRET@db/keys?password=SECRET": refused`),
			"id", "http/order-17\n\x1b[2J", "nothing", (*url.URL)(nil))
		got := out.String()
		if strings.Contains(got, "SECRET") || strings.Count(got, "\n") != 1 || strings.Contains(got, "\x1b") {
			t.Errorf("unsafe line: %s", got)
		}
		for _, kept := range []string{"cache:6379/0", "https://ledger/ask", "db/keys", "refused", "http/order-17", "WARN"} {
			if !strings.Contains(got, kept) {
				t.Errorf("%q is missing from %s", kept, got)
			}
		}
	}
}

func TestLoggerNamesABadSetting(t *testing.T) {
	for _, test := range [][3]string{{"xml", "", `"xml"`}, {"", "loud", `"loud"`}} {
		if _, err := NewLogger(io.Discard, test[0], test[1]); err == nil || !strings.Contains(err.Error(), test[2]) {
			t.Errorf("%v: %v", test, err)
		}
	}
}
