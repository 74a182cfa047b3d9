// Package retrymigrate holds the code of docs/migrating.md. Its tests run each pair of snippets
// against the same failures, to show that they behave alike.
package retrymigrate
