package gateway

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/onceward/onceward/internal/config"
)

func TestCertificateFollowsItsFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "pair.pem")
	issue := func(name string) {
		key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
		template := &x509.Certificate{Subject: pkix.Name{CommonName: name}}
		cert, certErr := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
		private, keyErr := x509.MarshalPKCS8PrivateKey(key)
		text := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})...)
		if err := errors.Join(certErr, keyErr, os.WriteFile(path, text, 0o600)); err != nil {
			t.Error(err)
		}
	}
	synctest.Test(t, func(t *testing.T) {
		issue("old")
		pair, err := loadKeyPair(config.Text(path), config.Text(path), slog.New(slog.DiscardHandler))
		if err != nil {
			t.Fatal(err)
		}
		wantAfterAMinute := func(name string) {
			time.Sleep(time.Minute)
			if got := pair.get().Leaf.Subject.CommonName; got != name {
				t.Errorf("serving %q, want %q", got, name)
			}
		}
		if err := os.Truncate(path, 10); err != nil {
			t.Fatal(err)
		}
		wantAfterAMinute("old")
		issue("new")
		wantAfterAMinute("new")
	})
}
