package storeurl

import (
	"math/rand/v2"
	"net/url"
	"strings"
	"testing"
)

var awkwardPasswords = []string{"Zq7@Kx9", "Zq7#Kx9", "Zq7/Kx9", "Zq7%Kx9", "Zq7?Kx9", "Zq7:Kx9", "Zq7+Kx9=", "Zq7 Kx9", "1234/Zq7@Kx9#%", "[Zq7&Kx9", "Zq7?Kx9=1"}

func TestPasswordsAsTyped(t *testing.T) {
	for _, password := range awkwardPasswords {
		escaped := strings.ReplaceAll(url.QueryEscape(password), "+", "%20")
		for _, typed := range []string{password, escaped} {
			for _, tail := range []string{"", ":5432/db", "/db?application_name=me@work"} {
				text := " POSTGRES://me:" + typed + "@host" + tail + "\n"
				u, err := split(text).url(nil)
				if err != nil {
					t.Errorf("%q: %v", text, err)
					continue
				}
				if got, _ := u.User.Password(); got != password || u.Hostname() != "host" || u.User.Username() != "me" {
					t.Errorf("%q was read as %s", text, u)
				}
			}
		}
	}
}

func TestRedact(t *testing.T) {
	for text, want := range map[string]string{
		"memory:":                              "memory:",
		"sqlite:/a@b/c.db":                     "sqlite:/a@b/c.db",
		"records.db":                           "records.db",
		"redis://[::1]:6379/2?replicas=1":      "redis://[::1]:6379/2?replicas=1",
		"redis://:s3cret@a:1,b:2":              "redis://:xxxxx@a:1,b:2",
		"redis://s3cret@host":                  "redis://xxxxx@host",
		"redis://me:s3cret":                    "redis://xxxxx",
		"redis://h?master_name=m&password=a&b": "redis://h?master_name=m&password=xxxxx",
		"postgres://h/db?sslpassword=s3@cret":  "postgres://h/db?sslpassword=xxxxx",
		"postgres://me:12?a=b@host/db":         "postgres://xxxxx",
		"postgres:me:s3cret@host":              "(not a store URL)",
		"me:s3cret@tcp(host)/db":               "(not a store URL)",
		"host=h password=s3cret":               "(not a store URL)",
	} {
		if got := Redact(text); got != want {
			t.Errorf("Redact(%q) = %q; want %q", text, got, want)
		}
	}
}

func TestRedactHidesAnyPassword(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"Zq7", "Zq7", "99", "@", "#", "/", "%", "?", "=", "&", ":", " ", "[", ","}
	for range 20_000 {
		password := ""
		for range 1 + r.IntN(7) {
			password += pieces[r.IntN(len(pieces))]
		}
		for _, text := range []string{"redis://me:" + password + "@host:1/0", "redis://me:" + password + "@host", "redis://host/0?password=" + password} {
			if got := Redact(text); strings.Contains(got, "Zq7") {
				t.Fatalf("Redact(%q) = %q", text, got)
			}
		}
	}
}
