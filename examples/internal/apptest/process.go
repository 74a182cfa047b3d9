package apptest

import (
	"bytes"
	"flag"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"
)

const asApp = "EXAMPLE_RUN_MAIN"

// Main is an application's TestMain. It lets the test binary stand for the application, so that the
// processes need no build and run under the race detector when the tests do.
func Main(m *testing.M, main func()) {
	if os.Getenv(asApp) == "" {
		_ = flag.Set("test.parallel", "6") // the tests mostly wait for leases; -parallel overrides it
		os.Exit(m.Run())
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // ends when the test's process does, however it does
		os.Exit(3)
	}()
	main()
}

// A Process is a running application.
type Process struct {
	t    *testing.T
	cmd  *exec.Cmd
	done chan struct{}

	mu     sync.Mutex
	output bytes.Buffer
}

// Run starts the application in dir with exactly these arguments. It is killed when the test ends.
func Run(t *testing.T, dir string, args ...string) *Process {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	p := &Process{t: t, cmd: exec.Command(self, args...), done: make(chan struct{})}
	p.cmd.Dir, p.cmd.Stdout, p.cmd.Stderr = dir, p, p
	p.cmd.Env = append(os.Environ(), asApp+"=1", "GORACE=atexit_sleep_ms=0", "OPENAI_API_KEY=test-key")
	if _, err := p.cmd.StdinPipe(); err != nil {
		t.Fatal(err)
	}
	if err := p.cmd.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		_ = p.cmd.Wait() // Wait reads the status from ProcessState
		close(p.done)
	}()
	t.Cleanup(func() {
		p.Kill()
		if strings.Contains(p.Output(), "WARNING: DATA RACE") {
			t.Error("the application has a data race")
		}
		if t.Failed() && strings.Count(p.Output(), "\n") > 1 {
			t.Logf("output of %v:\n%.4000s", args, p.Output())
		}
	})
	return p
}

func (p *Process) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(data)
}

// Output is all that the process has printed.
func (p *Process) Output() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

var listening = regexp.MustCompile(`listening url=(\S+)\n`)

// URL waits until the process listens, and says where.
func (p *Process) URL() string {
	p.t.Helper()
	var match []string
	Eventually(p.t, "the application listens", func() bool {
		select {
		case <-p.done:
			if !listening.MatchString(p.Output()) {
				p.t.Fatalf("the application exited:\n%s", p.Output())
			}
		default:
		}
		match = listening.FindStringSubmatch(p.Output())
		return match != nil
	})
	return match[1]
}

// Signal sends a signal and does not wait.
func (p *Process) Signal(sig os.Signal) {
	if err := p.cmd.Process.Signal(sig); err != nil {
		p.t.Errorf("send %v: %v", sig, err)
	}
}

// Kill is kill -9. It returns once the process is gone.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // it may have exited already
	<-p.done
}

// Wait returns the exit status, which is -1 after a kill.
func (p *Process) Wait() int {
	p.t.Helper()
	select {
	case <-p.done:
	case <-time.After(Patience):
		p.t.Fatalf("the application is still running:\n%s", p.Output())
	}
	return p.cmd.ProcessState.ExitCode()
}
