package idemgrpc

import (
	"bytes"
	"os"
	"reflect"
	"strings"
	"testing"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

func fixture(tb testing.TB, name string) []byte {
	tb.Helper()
	b, err := os.ReadFile("testdata/" + name)
	if err != nil {
		tb.Fatal(err)
	}
	return b
}

func TestFormat1ResponseOpens(t *testing.T) {
	stored := fixture(t, "reply-v1-response.bin")
	r, err := decodeReply(stored)
	if err != nil {
		t.Fatal(err)
	}
	if m, err := r.response(); err != nil || !proto.Equal(m, wrapperspb.String("charge 1")) {
		t.Errorf("response = %v, %v", m, err)
	}
	if want := (metadata.MD{"region": {"eu", "us"}}); !reflect.DeepEqual(r.header, want) {
		t.Errorf("header = %v", r.header)
	}
	if want := (metadata.MD{"cost-bin": {"\x00\xff"}}); !reflect.DeepEqual(r.trailer, want) {
		t.Errorf("trailer = %v", r.trailer)
	}
	if again, _ := r.encode(); !bytes.Equal(again, stored) {
		t.Errorf("this release writes %q, and format 1 is %q", again, stored)
	}
}

func TestFormat1StatusOpens(t *testing.T) {
	r, err := decodeReply(fixture(t, "reply-v1-status.bin"))
	if err != nil {
		t.Fatal(err)
	}
	want, _ := status.New(codes.FailedPrecondition, "declined").WithDetails(&errdetails.ErrorInfo{Reason: "FUNDS"})
	if !proto.Equal(r.status.Proto(), want.Proto()) {
		t.Errorf("status = %v", r.status.Proto())
	}
}

func TestReplyFromOtherReleases(t *testing.T) {
	stored := fixture(t, "reply-v1-response.bin")
	if _, err := decodeReply(wire(stored, text(99, "a later field"))); err != nil {
		t.Errorf("a later field: %v", err)
	}
	if _, err := decodeReply(wire([]byte{2}, stored[1:])); err == nil || !strings.Contains(err.Error(), "format 2") {
		t.Errorf("a later format: %v", err)
	}
	for _, damaged := range [][]byte{nil, {1}, stored[:10], wire([]byte{1}, sized(fieldStatus))} {
		if _, err := decodeReply(damaged); err == nil {
			t.Errorf("%q opened", damaged)
		}
	}
}

func TestUnregisteredResponseTypeKeepsItsBytes(t *testing.T) {
	message := wire(text(2, "b"), number(1, 7))
	m, err := reply{typeName: "no.Such", message: message}.response()
	if err != nil {
		t.Fatal(err)
	}
	if sent, _ := proto.Marshal(m); !bytes.Equal(sent, message) {
		t.Errorf("sent %x, want %x", sent, message)
	}
}

func FuzzDecodeReply(f *testing.F) {
	f.Add(fixture(f, "reply-v1-response.bin"))
	f.Add(fixture(f, "reply-v1-status.bin"))
	f.Fuzz(func(t *testing.T, stored []byte) {
		r, err := decodeReply(stored)
		if err != nil {
			return
		}
		if r.status != nil && r.status.Err() == nil {
			t.Fatal("a stored failure reads as a success")
		}
		_, _ = r.response()
		encoded, err := r.encode()
		if err != nil {
			t.Fatal(err)
		}
		back, err := decodeReply(encoded)
		if err != nil {
			t.Fatal(err)
		}
		if again, _ := back.encode(); !bytes.Equal(again, encoded) {
			t.Fatalf("%q became %q", encoded, again)
		}
	})
}
