//go:build unix

package testserver

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"
)

const startTimeout = 2 * time.Minute

var errPortTaken = errors.New("its port was taken")

// A Node is one server process.
type Node struct {
	Addr string

	server *Server
	dir    string // its data; a sentinel has none
	argv   []string
	user   *syscall.Credential
	ready  func() error

	mu     sync.Mutex
	proc   *os.Process
	exited chan struct{}
}

// add starts a node as part of s.
func (s *Server) add(n *Node) error {
	n.server = s
	s.Nodes = append(s.Nodes, n)
	return n.start()
}

func (n *Node) start() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	j := n.server.janitor
	log, err := os.CreateTemp(j.dir, "log")
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := j.command(n.user, n.argv...)
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	n.proc, n.exited = cmd.Process, exited
	j.watch(cmd.Process.Pid, true)
	go func() {
		_ = cmd.Wait()
		j.watch(cmd.Process.Pid, false)
		close(exited)
	}()

	if err = await(exited, n.ready); err == nil {
		return nil
	}
	text, _ := os.ReadFile(log.Name())
	if bytes.Contains(text, []byte("already in use")) {
		err = errPortTaken
	}
	return fmt.Errorf("%s: %w\n%s", n.argv[0], err, text[max(0, len(text)-4096):])
}

// Kill ends the process as a crash would, and waits until it is gone.
func (n *Node) Kill() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.proc != nil {
		_ = n.proc.Signal(n.server.janitor.signal)
		_ = n.proc.Signal(syscall.SIGCONT)
		<-n.exited
	}
}

func (n *Node) running() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	select {
	case <-n.exited:
		return false
	default:
		return n.proc != nil
	}
}

// Restart is [Server.Restart] for one process.
func (n *Node) Restart() {
	n.Kill()
	if err := n.start(); err != nil {
		n.server.fail(err)
	}
}

// RestartWith is Restart with more arguments, which stay.
func (n *Node) RestartWith(args ...string) {
	n.argv = append(n.argv, args...)
	n.Restart()
}

// Pause freezes the process until Resume. PostgreSQL's open sessions, being other processes, go on.
func (n *Node) Pause() { n.signal(syscall.SIGSTOP) }

// Resume ends a Pause.
func (n *Node) Resume() { n.signal(syscall.SIGCONT) }

// Terminate asks the process to shut down in good order, and does not wait.
func (n *Node) Terminate() { n.signal(syscall.SIGTERM) }

func (n *Node) signal(sig syscall.Signal) {
	n.mu.Lock()
	defer n.mu.Unlock()
	_ = n.proc.Signal(sig)
}

// await calls ready until it succeeds, or exited is closed.
func await(exited <-chan struct{}, ready func() error) error {
	for deadline := time.Now().Add(startTimeout); ; {
		err := ready()
		if err == nil || time.Now().After(deadline) {
			return err
		}
		select {
		case <-exited:
			return errors.New("it exited")
		case <-time.After(10 * time.Millisecond):
		}
	}
}

var usedPorts sync.Map

// freePort picks below the range that the kernel hands out, so that no outgoing connection takes
// the port while its server is down.
func freePort() string {
	for try := 0; ; try++ {
		port := strconv.Itoa(12000 + rand.IntN(20000))
		if _, used := usedPorts.LoadOrStore(port, true); used && try < 100 {
			continue
		}
		l, err := net.Listen("tcp", "127.0.0.1:"+port)
		if err == nil {
			_ = l.Close()
		}
		if err == nil || try >= 100 { // the server will say what is wrong
			return port
		}
	}
}

// find returns the path of the first of these programs that is installed.
func find(names ...string) (string, error) {
	var dirs []string
	if tools := os.Getenv("ONCEWARD_TOOLS"); tools != "" {
		dirs = append(dirs, filepath.Join(tools, "bin"))
	}
	debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin")
	slices.Reverse(debian)
	for _, dir := range slices.Concat(dirs, filepath.SplitList(os.Getenv("PATH")), debian, []string{"/usr/sbin", "/usr/libexec"}) {
		for _, name := range names {
			if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
				return filepath.Abs(path)
			}
		}
	}
	return "", fmt.Errorf("%s is not on PATH or in $ONCEWARD_TOOLS/bin: install it, or test with -short", names[0])
}
