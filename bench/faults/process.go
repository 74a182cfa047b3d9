//go:build linux

package main

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A process is a server that is started again whenever it ends, as a supervisor would.
type process struct {
	name, addr string
	argv, env  []string
	log        io.Writer

	busy sync.Mutex // held by the fault that is acting on it

	mu      sync.Mutex
	current *os.Process
	stopped bool
	tail    []string
	crash   []string // what it printed from its first panic on
	done    chan struct{}
}

var crashed = regexp.MustCompile(`^panic: |^fatal error: |panic serving|WARNING: DATA RACE`)

func (p *process) start(logs string) error {
	p.log, p.done = io.Discard, make(chan struct{})
	if logs != "" {
		f, err := os.Create(filepath.Join(logs, p.name+".log"))
		if err != nil {
			return err
		}
		p.log = f
	}
	go func() {
		defer close(p.done)
		for p.runOnce() {
			time.Sleep(200 * time.Millisecond)
		}
	}()
	return nil
}

func (p *process) runOnce() (again bool) {
	cmd := exec.Command(p.argv[0], p.argv[1:]...)
	cmd.Env = append(os.Environ(), p.env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	p.mu.Lock()
	if p.stopped {
		p.mu.Unlock()
		return false
	}
	out, err := cmd.StderrPipe()
	if err == nil {
		err = cmd.Start()
	}
	p.current = cmd.Process
	p.mu.Unlock()
	if err != nil {
		p.heard(err.Error())
		return true
	}
	for lines := bufio.NewScanner(out); lines.Scan(); {
		p.heard(lines.Text())
	}
	p.heard(fmt.Sprint("ended: ", cmd.Wait()))
	return true
}

func (p *process) heard(line string) {
	fmt.Fprintln(p.log, line)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tail = append(p.tail[max(0, len(p.tail)-20):], line)
	if n := len(p.crash); n > 0 && n < 60 || n == 0 && crashed.MatchString(line) {
		p.crash = append(p.crash, line)
	}
}

// signal reports whether there was a process to get it.
func (p *process) signal(sig syscall.Signal) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.current != nil && p.current.Signal(sig) == nil
}

// limitFiles makes the running process's writes past size fail.
func (p *process) limitFiles(size uint64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.current != nil && p.current.Signal(syscall.Signal(0)) == nil &&
		unix.Prlimit(p.current.Pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: size, Max: unix.RLIM_INFINITY}, nil) == nil
}

func (p *process) awaitListening(patience time.Duration) error {
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		if conn, err := net.Dial("tcp", p.addr); err == nil {
			return conn.Close()
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return fmt.Errorf("%s is not listening:\n%s", p.name, strings.Join(p.tail, "\n"))
}

// stop ends the process for good, and reports any panic in its life.
func (p *process) stop() error {
	p.mu.Lock()
	p.stopped = true
	p.mu.Unlock()
	p.signal(syscall.SIGKILL)
	<-p.done
	if len(p.crash) > 0 {
		return fmt.Errorf("%s crashed:\n%s", p.name, strings.Join(p.crash, "\n"))
	}
	return nil
}
