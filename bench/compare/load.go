package main

import (
	"bufio"
	"bytes"
	"fmt"
	"net"
	"strconv"
	"time"
)

// traffic is what a client sends, and so what it must be told.
type traffic int

const (
	firstCalls   traffic = iota // new keys, to a server that is not Onceward
	keyedCalls                  // new keys, each reported as succeeded
	unkeyedCalls                // the key goes in a header that means nothing
	replays                     // keys that were used before
)

// replayedKeys is how many keys one connection replays in turn.
const replayedKeys = 64

// A client speaks just enough HTTP/1.1 to leave the processor to the servers.
type client struct {
	conn           net.Conn
	in             *bufio.Reader
	request, reply []byte
	key, reference []byte // within request
}

func dial(addr string, t traffic) (*client, error) {
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		return nil, err
	}
	header := "Idempotency-Key"
	if t == unkeyedCalls {
		header = "X-Reference-Key"
	}
	request := fmt.Appendf(nil, "POST /v1/orders HTTP/1.1\r\nHost: shop.example.com\r\nUser-Agent: compare/1\r\nAccept: application/json\r\n"+
		"Authorization: Bearer %s\r\nContent-Type: application/json\r\nContent-Length: %d\r\n%s: ", newKey(), payloadSize, header)
	keyAt := len(request)
	request = fmt.Appendf(request, "%s\r\n\r\n%s", newKey(), sampleJSON)
	c := &client{
		conn: conn, in: bufio.NewReader(conn), request: request, reply: bytes.Clone(sampleJSON),
		key: request[keyAt:][:keySize], reference: request[len(request)-payloadSize+referenceAt:][:keySize],
	}
	copy(c.reply[statusAt:], created)
	return c, conn.SetDeadline(time.Now().Add(time.Hour))
}

func (c *client) call(t traffic) (call, error) {
	if t != replays {
		return func() error {
			putKey(c.key)
			return c.send(t)
		}, nil
	}
	var keys [replayedKeys][keySize]byte
	for i := range keys {
		putKey(c.key)
		copy(keys[i][:], c.key)
		if err := c.send(keyedCalls); err != nil {
			return nil, err
		}
	}
	next := 0
	return func() error {
		next++
		copy(c.key, keys[next%len(keys)][:])
		return c.send(replays)
	}, nil
}

// send checks the reply's status, what it says of the key, and every byte of its body.
func (c *client) send(t traffic) error {
	copy(c.reference, c.key)
	copy(c.reply[referenceAt:], c.key)
	if _, err := c.conn.Write(c.request); err != nil {
		return err
	}
	line, err := c.in.ReadSlice('\n')
	if err != nil {
		return err
	}
	if !bytes.HasPrefix(line, []byte("HTTP/1.1 201 ")) {
		return fmt.Errorf("the reply is %q", line)
	}
	length, succeeded, replayed := 0, false, false
	for len(line) > len("\r\n") {
		if line, err = c.in.ReadSlice('\n'); err != nil {
			return err
		}
		if value, ok := bytes.CutPrefix(line, []byte("Content-Length:")); ok {
			length, _ = strconv.Atoi(string(bytes.TrimSpace(value)))
		}
		succeeded = succeeded || string(line) == "Idempotency-Status: succeeded\r\n"
		replayed = replayed || string(line) == "Idempotent-Replayed: true\r\n"
	}
	if length != payloadSize || succeeded != (t == keyedCalls || t == replays) || replayed != (t == replays) {
		return fmt.Errorf("unexpected reply: %d bytes, succeeded %t, replayed %t", length, succeeded, replayed)
	}
	body, err := c.in.Peek(length)
	if err != nil {
		return err
	}
	if !bytes.Equal(body, c.reply) {
		return fmt.Errorf("the reply to %s is %q", c.key, body)
	}
	_, err = c.in.Discard(length)
	return err
}
