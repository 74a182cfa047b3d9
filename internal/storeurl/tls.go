package storeurl

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
)

// tlsFiles name a private authority to trust, and a client certificate.
type tlsFiles struct{ ca, cert, key string }

func (p *params) tlsFiles() tlsFiles {
	return tlsFiles{p.text("ca_file"), p.text("cert_file"), p.text("key_file")}
}

// apply loads the files into config, which is nil if TLS is off.
func (f tlsFiles) apply(config *tls.Config) error {
	if f != (tlsFiles{}) && config == nil {
		return errors.New("certificate files are given, but TLS is off: use rediss://, or tls=true for MySQL")
	}
	if f.ca != "" {
		pem, err := os.ReadFile(f.ca)
		if err != nil {
			return fmt.Errorf("ca_file: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return fmt.Errorf("ca_file: %s holds no PEM certificate", f.ca)
		}
	}
	if f.cert != "" || f.key != "" {
		cert, err := tls.LoadX509KeyPair(f.cert, f.key)
		if err != nil {
			return fmt.Errorf("cert_file and key_file: %w", err)
		}
		config.Certificates = []tls.Certificate{cert}
	}
	return nil
}
