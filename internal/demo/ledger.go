package demo

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// A ledger is a file with a line for each charge. It takes whatever it is given, repeats included.
type ledger string

func ledgerIn(dir string) ledger { return ledger(filepath.Join(dir, "ledger.txt")) }

func (l ledger) charge(order string) error {
	f, err := os.OpenFile(string(l), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	_, err = f.WriteString(order + "\n")
	return errors.Join(err, f.Close())
}

func (l ledger) count(order string) (int, error) {
	text, err := os.ReadFile(string(l))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return 0, err
	}
	n := 0
	for line := range strings.Lines(string(text)) {
		if line == order+"\n" {
			n++
		}
	}
	return n, nil
}
