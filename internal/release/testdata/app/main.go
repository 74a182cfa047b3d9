// App is the new user's program in scripts/check-install. With no arguments it loses a reply between
// retryhttp and idemhttp, and prints what came of it. With "serve" it is an unprotected service, for
// the gateway to stand in front of.
package main

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"

	"github.com/onceward/onceward/idem"
	"github.com/onceward/onceward/idem/idemhttp"
	"github.com/onceward/onceward/retry"
	"github.com/onceward/onceward/retry/retryhttp"
	"github.com/onceward/onceward/store/memstore"
)

func main() {
	var requests, charges atomic.Int32
	charge := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, "receipt ", charges.Add(1))
	})
	if len(os.Args) > 1 && os.Args[1] == "serve" {
		fmt.Println(httptest.NewServer(charge).URL)
		select {}
	}

	once, err := idemhttp.New(idem.New(memstore.New(), idem.Options{}), idemhttp.Options{Credentials: []string{"none"}})
	if err != nil {
		log.Fatal(err)
	}
	protected := once.Wrap(charge)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if requests.Add(1) == 1 {
			protected.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		}
		protected.ServeHTTP(w, r)
	}))
	defer server.Close()

	resp, err := retryhttp.NewClient(retry.Policy{Idempotent: true}).Post(server.URL, "", nil)
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()
	receipt, err := io.ReadAll(resp.Body)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s, requests %d, charges %d\n", receipt, requests.Load(), charges.Load())
}
