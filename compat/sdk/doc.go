// Package sdk holds tests of clients that others wrote, run against the gateway and a local stand-in
// for their service. They need curl, Node.js and: npm ci --prefix compat/sdk
package sdk
