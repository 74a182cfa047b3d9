//go:build !unix

package storeurl

// writable leaves the check to SQLite.
func writable(string) error { return nil }
