package idem

import (
	"bytes"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/onceward/onceward/internal/digest"
)

func digestOfParts(parts []string) []byte {
	h := digest.New()
	for _, part := range parts {
		h.String(part)
	}
	return h.Sum()
}

// Bounds on the search for the fingerprint that an input had before its type gained fields.
const (
	maxFormerFingerprints = 256
	maxFormerBytes        = 4 << 20
)

// formerFingerprints returns the fingerprints that earlier code may have made of the same input: the
// default one, and those without one or more of the fields that are zero in it, fewest first.
func formerFingerprints[In any](in In) [][]byte {
	encoded, lost, err := marshal(&in, true)
	if err != nil || len(lost) > 0 {
		return nil
	}
	zero := map[string]bool{}
	findZeroFields(reflect.ValueOf(in), "", zero)
	maps.DeleteFunc(zero, func(_ string, alwaysZero bool) bool { return !alwaysZero })
	paths := slices.Sorted(maps.Keys(zero))

	type subset struct {
		ignore [][]string
		next   int // the first path that may still be added
	}
	limit := min(maxFormerFingerprints, 2+maxFormerBytes/len(encoded))
	var found [][]byte
	for subsets := []subset{{}}; len(found) < len(subsets); {
		s := subsets[len(found)]
		found = append(found, digest.OfJSON(encoded, s.ignore))
		for i := s.next; i < len(paths) && len(subsets) < limit; i++ {
			subsets = append(subsets, subset{append(slices.Clip(s.ignore), strings.Split(paths[i], "\x00")[1:]), i + 1})
		}
	}
	return found
}

// findZeroFields notes for the path of each struct field whether it is zero wherever it occurs. Only a
// field that today's code always writes counts, so that no other input of today can match instead.
func findZeroFields(v reflect.Value, path string, zero map[string]bool) {
	if !v.IsValid() || encodesItself(reflect.PointerTo(v.Type())) {
		return
	}
	switch v.Kind() {
	case reflect.Pointer:
		findZeroFields(v.Elem(), path, zero)
	case reflect.Slice, reflect.Array, reflect.Map:
		if !scalar(v.Type().Elem()) {
			for _, elem := range v.Seq2() {
				findZeroFields(elem, path+"\x00*", zero)
			}
		}
	case reflect.Struct:
		for _, f := range fieldsOf(v.Type()).visible {
			field, _ := v.FieldByIndexErr(f.index)
			at := path + "\x00" + f.name
			soFar, seen := zero[at]
			zero[at] = (soFar || !seen) && field.IsValid() && field.IsZero() && !f.omittable && !behindPointer(v.Type(), f.index)
			findZeroFields(field, at, zero)
		}
	}
}

// behindPointer reports whether a field comes from an embedded pointer, and so is not always written.
func behindPointer(t reflect.Type, index []int) bool {
	for _, i := range index[:len(index)-1] {
		if t = t.Field(i).Type; t.Kind() == reflect.Pointer {
			return true
		}
	}
	return false
}

// An inputDigest tells whether a step is given the input that it had before. Its first byte says how it
// was made, and two that were made in different ways prove nothing.
type inputDigest string

const (
	notCompared inputDigest = "-"
	ofWhole     inputDigest = "j" // the input as JSON, without its zero fields
	ofParts     inputDigest = "f" // what Step.Fingerprint gave
)

func (d inputDigest) of(sum []byte) inputDigest { return d + inputDigest(sum[1:13]) }

func (d inputDigest) is(kind inputDigest) bool { return strings.HasPrefix(string(d), string(kind)) }

func (d inputDigest) differs(other inputDigest) bool {
	return d != "" && other.is(d[:1]) && d != other
}

// stepDigests returns an exact fingerprint of a step's input, to compare within one run, and a digest
// to store, which a new field that is zero does not change.
func stepDigests[In any](in In, parts func(In) []string) (exact []byte, stored inputDigest) {
	if parts != nil {
		if chosen := parts(in); len(chosen) > 0 {
			exact = digestOfParts(chosen)
			return exact, ofParts.of(exact)
		}
	}
	encoded, losses, err := marshal(&in, true)
	if err != nil { // the input is not stored, so it need not be JSON
		return digestOfParts(nil), notCompared
	}
	var hidden []string
	for _, lost := range losses {
		hidden = append(hidden, lost.data)
	}
	slices.Sort(hidden)
	digestOf := func(doc []byte) []byte { return digestOfParts(append(hidden, string(digest.OfJSON(doc, nil)))) }
	if exact = digestOf(encoded); parts != nil {
		return exact, notCompared
	}
	if short, _, _ := appendNonZero(make([]byte, 0, len(encoded)), encoded); !bytes.Equal(short, encoded) {
		return exact, ofWhole.of(digestOf(short))
	}
	return exact, ofWhole.of(exact)
}
