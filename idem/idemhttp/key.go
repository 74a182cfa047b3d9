package idemhttp

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"mime"
	"net/http"
	"strings"
	"unicode/utf8"

	"github.com/onceward/onceward/idem"
	"github.com/onceward/onceward/outcome/outcomehttp"
)

// Name is the operation name of every record that the middleware keeps.
const Name = "http"

const (
	maxKeyLen   = outcomehttp.MaxKeyLength
	maxKeyBytes = utf8.UTFMax * maxKeyLen
)

var (
	errKeyTooLong   = fmt.Errorf("it is longer than %d characters", maxKeyLen)
	errKeyNotText   = errors.New("it is not valid Unicode")
	errKeyAmbiguous = errors.New("it appears more than once, with different values")
	errKeyEncoded   = errors.New("the body has a Content-Encoding, so the key cannot be read from it")
	errBadMultipart = errors.New("the multipart body does not parse")
	errTooManyParts = fmt.Errorf("the multipart body has more than %d parts", maxFields)
)

// RecordKey returns the key of the record for a client's key, to use with [Name] on an [idem.Guard].
// scope is "" where no [Scope] applies. route is the [Route.Match] of a key from a body, form or
// path, and "" for one from a header. A key of over 255 bytes is represented by its digest.
func RecordKey(scope, route, key string) idem.Key {
	if len(key) > maxKeyLen {
		sum := sha256.Sum256([]byte(key))
		key = "\tsha256:" + hex.EncodeToString(sum[:]) // no client's key holds a tab
	}
	switch {
	case route != "":
		return idem.NewKey(scope, route, key)
	case scope != "":
		return idem.NewKey(scope, key)
	default:
		return idem.NewKey(key)
	}
}

// SplitKey takes apart what [RecordKey] put together.
func SplitKey(k idem.Key) (scope, route, key string) {
	switch parts := k.Parts(); len(parts) {
	case 1:
		return "", "", parts[0]
	case 2:
		return parts[0], "", parts[1]
	case 3:
		return parts[0], parts[1], parts[2]
	default:
		return "", "", k.String()
	}
}

// checkKey holds a key that did not come in a header to the same rules.
func checkKey(key string) error {
	if len(key) > maxKeyBytes {
		return errKeyTooLong
	}
	_, err := outcomehttp.ParseKey(outcomehttp.QuoteKey(key))
	return err
}

// findKey sets x.key and x.namespace. It leaves the key empty if the request has none.
func (x *exchange) findKey(pathValue string) (err error) {
	rt := x.route
	switch rt.key.kind {
	case inHeader:
		x.key, err = oneKey(func(found func(string, error) bool) {
			for _, value := range x.r.Header[rt.key.name] {
				if !found(outcomehttp.ParseKey(value)) {
					return
				}
			}
		})
	case inPath:
		if x.key = pathValue; x.key != "" {
			err = checkKey(x.key)
		}
	case inJSON, inForm:
		x.key, err = oneKey(x.bodyValues)
	}
	switch {
	case err != nil:
		return fmt.Errorf("the key in %s: %w", rt.key, err)
	case x.key != "":
		x.namespace = rt.namespace()
	case rt.key.kind == "" || !rt.requireKey:
		x.key, err = outcomehttp.Key(x.r.Header)
	}
	return err
}

// oneKey insists that all the values agree: servers differ on which of several they would use.
func oneKey(values func(found func(string, error) bool)) (key string, err error) {
	values(func(value string, bad error) bool {
		switch {
		case bad != nil:
			err = bad
		case key == "":
			key, err = value, checkKey(value)
		case value != key:
			err = errKeyAmbiguous
		}
		return err == nil
	})
	return key, err
}

// bodyValues finds the route's key in the body. A body that may hold one but cannot be read is an
// error, since a more lenient server would run it unprotected.
func (x *exchange) bodyValues(found func(string, error) bool) {
	key, format := x.route.key, formatOf(x.r)
	var err error
	switch {
	case x.body.size == 0:
	case isEncoded(x.r.Header):
		err = errKeyEncoded
	case key.kind == inForm && format == formatMultipart:
		_, params, _ := mime.ParseMediaType(first(x.r.Header, "Content-Type"))
		x.body.inTurn(func() { multipartValues(x.body.open(), params["boundary"], key.name, found) })
	case key.kind == inForm && format == formatForm:
		err = x.body.view(func(data []byte) { formValues(data, key.name, found) })
	case key.kind == inJSON && format != formatMultipart:
		err = x.body.view(func(data []byte) {
			if data = bytes.TrimPrefix(data, byteOrderMark); json.Valid(data) {
				jsonValues(data, x.route.keyPath, found)
			} else if format == formatJSON || opensJSON(data) {
				found("", errBadJSON)
			}
		})
	}
	if err != nil {
		found("", err)
	}
}

// keyHint tells a client where its key belongs.
func (rt *route) keyHint() string {
	switch rt.key.kind {
	case inHeader:
		return "the " + rt.key.name + " header"
	case inJSON:
		return "the JSON member " + rt.key.name
	case inForm:
		return "the form field " + rt.key.name
	case inPath:
		return "the path"
	}
	return "the " + outcomehttp.KeyHeader + " header"
}

// requestID labels a record. It comes from outside, so it is kept short.
func (m *Middleware) requestID(r *http.Request) string {
	id := first(r.Header, "X-Request-Id")
	if m.opts.RequestID != nil {
		id = m.opts.RequestID(r)
	}
	return strings.ToValidUTF8(id[:min(len(id), 128)], "")
}
