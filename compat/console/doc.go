// Package console tests the gateway's admin port as its users meet it: the console in headless
// Chromium, and the JSON routes against docs/openapi.yaml. Both run the real binary.
//
// To see the pages, among them the picture in the docs:
//
//	go test ./console -screenshots DIR
package console
