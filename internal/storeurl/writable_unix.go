//go:build unix

package storeurl

import (
	"fmt"
	"path/filepath"
	"syscall"
)

// writable checks a SQLite file and its folder, where the write-ahead log goes.
func writable(path string) error {
	const writeOK = 2
	for _, name := range []string{path, filepath.Dir(path)} {
		if err := syscall.Access(name, writeOK); err != nil {
			return fmt.Errorf("cannot write to %s: %w", name, err)
		}
	}
	return nil
}
