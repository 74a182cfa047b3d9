package idem

import (
	"slices"
	"strings"
	"testing"
)

func TestKeysKeepTheirStoredSpelling(t *testing.T) {
	id, err := recordID("create ticket", NewKey("a|b", "c/d", "", "50%", "é\n"))
	if want := "create%20ticket/a|b/c%2Fd//50%25/%C3%A9%0A"; id != want || err != nil {
		t.Fatalf("got %q, %v; want %q", id, err, want)
	}
	if key, err := ParseKey("a b/%c3%a9"); key != NewKey("a b", "é") || err != nil {
		t.Fatal(key, err)
	}
	if _, err := ParseKey("50%"); err == nil || !strings.Contains(err.Error(), "%25") {
		t.Fatal(err)
	}
}

// A key that gives back its parts cannot be shared by two lists of them.
func FuzzKey(f *testing.F) {
	f.Add("op", "a/b", "c")
	f.Add("o/p", "a", "b/c")
	f.Add("%2F", "", "\x00\xff ")
	f.Fuzz(func(t *testing.T, name, a, b string) {
		key := NewKey(a, b)
		if !slices.Equal(key.Parts(), []string{a, b}) {
			t.Fatalf("%q has parts %q", key, key.Parts())
		}
		if parsed, err := ParseKey(a); err == nil {
			if again, err := ParseKey(parsed.String()); again != parsed || err != nil {
				t.Fatalf("%q reads as %q, %v", parsed, again, err)
			}
		}
		id, err := recordID(name, key)
		if err != nil {
			return
		}
		if strings.ContainsFunc(id, func(r rune) bool { return r <= ' ' || r > '~' }) {
			t.Fatalf("%q is not printable ASCII", id)
		}
		if gotName, gotKey, err := ParseID(id); gotName != name || gotKey != key || err != nil {
			t.Fatalf("%q reads as %q, %q, %v", id, gotName, gotKey, err)
		}
	})
}
