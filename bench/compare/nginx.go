package main

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"
)

const nginxConfig = `daemon off;
worker_processes auto;
pid nginx.pid;
error_log stderr warn;
events { worker_connections 1024; }
http {
  access_log off;
  client_body_temp_path temp;
  proxy_temp_path temp;
  fastcgi_temp_path temp;
  uwsgi_temp_path temp;
  scgi_temp_path temp;
  keepalive_requests 1000000000;
  upstream app { server %s; keepalive 256; keepalive_requests 1000000000; }
  server {
    listen %s reuseport;
    location / {
      proxy_pass http://app;
      proxy_http_version 1.1;
      proxy_set_header Connection "";
      proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
      proxy_set_header X-Forwarded-Host $host;
      proxy_set_header X-Forwarded-Proto $scheme;
    }
  }
}
`

func startNginx(dir, upstream string) (*process, error) {
	program, err := exec.LookPath("nginx")
	if err != nil {
		program = "/usr/sbin/nginx" // not on an ordinary user's PATH in Debian
	}
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	addr, file := ln.Addr().String(), filepath.Join(dir, "nginx.conf")
	if err := errors.Join(ln.Close(), os.WriteFile(file, fmt.Appendf(nil, nginxConfig, upstream, addr), 0o644)); err != nil {
		return nil, err
	}
	cmd := exec.Command(program, "-p", dir, "-c", file, "-e", "stderr")
	cmd.Stderr = os.Stderr
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &process{
		addr:  addr,
		usage: func() (usage, error) { return usage{CPU: familyCPU(cmd.Process.Pid)}, nil },
		stop:  func() error { return errors.Join(cmd.Process.Signal(syscall.SIGTERM), cmd.Wait()) },
	}
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(5 * time.Millisecond) {
		conn, err := net.Dial("tcp", addr)
		if err == nil {
			return p, conn.Close()
		}
		if time.Now().After(deadline) {
			return nil, fmt.Errorf("nginx did not start: %w", errors.Join(err, p.stop()))
		}
	}
}
