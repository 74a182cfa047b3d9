package demo

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// A shop is one side of the table: a folder with a ledger, a worker process, and a way to pay.
type shop struct {
	dir     string
	ledger  ledger
	command []string
	pay     func(ctx context.Context, addr, order string) (told string, err error)
	worker  atomic.Pointer[process]
}

func openShop(ctx context.Context, command func(dir string, protected bool) []string, protected bool) (*shop, error) {
	dir, err := os.MkdirTemp("", "onceward-demo-")
	if err != nil {
		return nil, fmt.Errorf("making a temporary folder: %w", err)
	}
	s := &shop{dir: dir, ledger: ledgerIn(dir), command: command(dir, protected), pay: payPlainly}
	if protected {
		s.pay = payWithOnceward
	}
	if err := s.start(ctx); err != nil {
		return nil, errors.Join(err, s.close())
	}
	return s, nil
}

func (s *shop) close() error {
	if p := s.worker.Load(); p != nil {
		p.kill()
	}
	return os.RemoveAll(s.dir)
}

// play pays for one order through a network that does what the scenario says.
func (s *shop) play(ctx context.Context, sc scenario, order string) (result, error) {
	listener, err := net.Listen("tcp", loopback)
	if err != nil {
		return result{}, err
	}
	network := &network{ctx: ctx, shop: s, order: order, fault: sc.fault}
	server := &http.Server{Handler: network}
	go server.Serve(listener) //nolint:errcheck // it ends with Shutdown

	told, errs := make([]string, sc.clicks), make([]error, sc.clicks)
	var wg sync.WaitGroup
	for i := range sc.clicks {
		wg.Go(func() { told[i], errs[i] = s.pay(ctx, listener.Addr().String(), order) })
	}
	wg.Wait()
	// Waits for the network's handlers, so that none can start a worker after the shop has closed.
	errs = append(errs, server.Shutdown(context.WithoutCancel(ctx)), network.flush())
	if told = slices.Compact(told); len(told) > 1 {
		errs = append(errs, fmt.Errorf("one order's clicks were told %q", told))
	}
	charges, err := s.ledger.count(order)
	return result{charges, told[0]}, errors.Join(append(errs, err)...)
}

// A process is a running worker.
type process struct {
	addr string
	kill func() // as kill -9 does, and waits
}

func (s *shop) start(ctx context.Context) error {
	cmd := exec.CommandContext(ctx, s.command[0], s.command[1:]...)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	// Nothing is written to this pipe. The worker exits when it closes, however this process ends.
	if _, err := cmd.StdinPipe(); err != nil {
		return err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("starting a worker: %w", err)
	}
	p := &process{kill: sync.OnceFunc(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})}
	line, err := bufio.NewReader(stdout).ReadString('\n')
	if err != nil {
		p.kill()
		return fmt.Errorf("a worker did not start: %s", strings.TrimSpace(stderr.String()))
	}
	p.addr = strings.TrimSpace(line)
	s.worker.Store(p)
	return nil
}
