package idemhttp

import (
	"bytes"
	"net/http"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/onceward/onceward/idem"
)

func fixture(t testing.TB, name string) []byte {
	t.Helper()
	data, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func storedAs(data []byte) idem.Reply { return idem.Reply{Data: data} }

func TestStoredRepliesKeepOpening(t *testing.T) {
	t.Parallel()
	for name, want := range map[string]Reply{
		"reply-v1.bin": {
			Status:  201,
			Header:  http.Header{"Content-Type": {"application/json"}, "Link": {"</a>", "</b>"}, "Server": nil},
			Body:    []byte(`{"id":1}`),
			Trailer: http.Header{"Checksum": {"abc"}},
		},
		"reply-v1-omitted.bin": {Status: 200, Header: http.Header{"Location": {"/exports/1"}}, Body: []byte{}, Omitted: true},
	} {
		data := fixture(t, name)
		if got, err := DecodeReply(storedAs(data)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
		if got, err := want.Encode(); err != nil || !bytes.Equal(got.Data, data) || got.Status != want.Status || got.Omitted != want.Omitted {
			t.Errorf("%s: encoded as %+v, %v", name, got, err)
		}
		for n := 1; n < len(data)-len(want.Body); n++ {
			if _, err := DecodeReply(storedAs(data[:n])); err == nil {
				t.Errorf("%s: the first %d bytes pass for a reply", name, n)
			}
		}
		data[0]++
		if _, err := DecodeReply(storedAs(data)); err == nil || !strings.Contains(err.Error(), "format 2") {
			t.Errorf("%s in a newer format: %v", name, err)
		}
	}
}

func TestEncodeRefusesWhatCannotBeSent(t *testing.T) {
	t.Parallel()
	for _, r := range []Reply{
		{}, {Status: 103}, {Status: 204, Body: []byte("x")},
		{Status: 200, Header: http.Header{"A b": {"c"}}},
		{Status: 200, Trailer: http.Header{"A": {"b\r\nC: d"}}},
	} {
		if _, err := r.Encode(); err == nil {
			t.Errorf("%+v was accepted", r)
		}
	}
	if got, _ := (Reply{Status: 200, Body: make([]byte, idem.MaxResultSize)}).Encode(); !got.Omitted || len(got.Data) > 100 {
		t.Errorf("a body over the limit gave %d bytes", len(got.Data))
	}
}
