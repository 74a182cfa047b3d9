package main

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"runtime/pprof"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// ownUsage reads this process's totals.
func ownUsage() usage {
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	runtime.KeepAlive(ballast)
	var r syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &r) // fails only on bad arguments
	return usage{Ran: ran.Load(), Allocs: m.Mallocs, Bytes: m.TotalAlloc, CPU: time.Duration(r.Utime.Nano() + r.Stime.Nano())}
}

// familyCPU is the CPU time of a process and all its descendants, to the kernel's 10 ms.
func familyCPU(root int) time.Duration {
	children, ticks := map[int][]int{}, map[int]int{}
	files, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, file := range files {
		stat, err := os.ReadFile(file)
		if err != nil {
			continue // it has ended
		}
		pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(file)))
		fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
		if len(fields) < 15 {
			continue
		}
		parent, _ := strconv.Atoi(fields[1])
		children[parent] = append(children[parent], pid)
		for _, field := range fields[11:15] { // user and system time: its own, and its ended children's
			n, _ := strconv.Atoi(field)
			ticks[pid] += n
		}
	}
	total := 0
	for queue := []int{root}; len(queue) > 0; queue = append(queue[1:], children[queue[0]]...) {
		total += ticks[queue[0]]
	}
	return time.Duration(total) * 10 * time.Millisecond
}

// startProfile writes prefix.cpu and prefix.allocs, unless prefix is empty.
func startProfile(prefix string) (stop func() error, err error) {
	if prefix == "" {
		return func() error { return nil }, nil
	}
	var cpu, allocs bytes.Buffer
	return func() error {
		pprof.StopCPUProfile()
		return errors.Join(pprof.Lookup("allocs").WriteTo(&allocs, 0),
			os.WriteFile(prefix+".cpu", cpu.Bytes(), 0o644), os.WriteFile(prefix+".allocs", allocs.Bytes(), 0o644))
	}, pprof.StartCPUProfile(&cpu)
}
