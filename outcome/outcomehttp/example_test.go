package outcomehttp_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/onceward/onceward/outcome"
	"github.com/onceward/onceward/outcome/outcomehttp"
)

func ExampleOnce() {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		panic(http.ErrAbortHandler) // the work is done, and the reply is lost
	}))
	client := &http.Client{Transport: outcomehttp.Once(nil)}
	fmt.Println("lost reply:", outcome.Of(outcomehttp.Check(client.Post(server.URL, "", nil))))

	server.Close()
	fmt.Println("server down:", outcome.Of(outcomehttp.Check(client.Post(server.URL, "", nil))))
	// Output:
	// lost reply: unknown
	// server down: failed
}

func ExampleClassify() {
	fmt.Println(outcomehttp.Classify(503, nil, true))
	fmt.Println(outcomehttp.Classify(503, http.Header{"Idempotency-Status": {"not-applied"}}, true))
	// Output:
	// unknown
	// not-applied
}

func ExampleKey() {
	fmt.Println(outcomehttp.Key(http.Header{"Idempotency-Key": {`"order-42"`}}))
	_, err := outcomehttp.Key(http.Header{"Idempotency-Key": {`"order-42`}})
	fmt.Println(err)
	// Output:
	// order-42 <nil>
	// malformed idempotency key: its closing quote is missing
}
