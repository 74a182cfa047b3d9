//go:build linux

package main

import (
	"fmt"
	"os"
	"syscall"
)

// A disk is the folder that holds the store's files. Where the cell has a mount namespace of its own
// it is a tmpfs, which can be filled without harm to the machine and goes away with the cell.
type disk struct {
	dir     string
	mounted bool
}

const diskSize = "size=3g"

func newDisk(dir string, mayMount bool) (*disk, error) {
	if err := os.Mkdir(dir, 0o755); err != nil {
		return nil, err
	}
	return &disk{dir, mayMount && syscall.Mount("tmpfs", dir, "tmpfs", 0, diskSize) == nil}, nil
}

// fill shrinks the file system to what it holds, so that the next block anyone asks for is ENOSPC.
func (d *disk) fill() bool {
	for range 100 { // it fails if a file grew meanwhile
		var fs syscall.Statfs_t
		if syscall.Statfs(d.dir, &fs) == nil && d.resize(fmt.Sprint("nr_blocks=", max(1, fs.Blocks-fs.Bfree))) == nil {
			return true
		}
	}
	return false
}

func (d *disk) makeRoom() {
	if err := d.resize(diskSize); err != nil {
		panic(err)
	}
}

func (d *disk) resize(option string) error {
	return syscall.Mount("tmpfs", d.dir, "tmpfs", syscall.MS_REMOUNT, option)
}
