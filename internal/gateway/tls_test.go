package gateway_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"
)

// identity is a certificate that is its own authority.
type identity struct {
	tls.Certificate
	pool              *x509.CertPool
	certPEM, keyPEM   string
	certFile, keyFile string
}

func newIdentity(t *testing.T, name string) identity {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		IsCA: true, BasicConstraintsValid: true,
	}
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))})
	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))})
	id := identity{Certificate: must(tls.X509KeyPair(certPEM, keyPEM)), pool: x509.NewCertPool(), certPEM: string(certPEM), keyPEM: string(keyPEM)}
	id.pool.AppendCertsFromPEM(certPEM)
	id.certFile, id.keyFile = writeFile(t, "cert.pem", id.certPEM), writeFile(t, "key.pem", id.keyPEM)
	return id
}

func TestMutualTLSAndHTTP2OnBothSides(t *testing.T) {
	t.Parallel()
	front, back, ann, bob := newIdentity(t, "gateway"), newIdentity(t, "service"), newIdentity(t, "ann"), newIdentity(t, "bob")
	up := unstartedService(t, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/drop":
			drop(w, r)
		case "/socket":
			echoSocket(w, r)
		default:
			created(w, r)
		}
	})
	up.EnableHTTP2 = true
	up.TLS = &tls.Config{
		Certificates: []tls.Certificate{back.Certificate}, NextProtos: []string{"h2", "http/1.1"},
		ClientCAs: front.pool, ClientAuth: tls.RequireAndVerifyClientCert,
	}
	up.StartTLS()
	toUpstream := fmt.Sprintf("proxy: {tls: {ca: %q, cert: %q, key: %q}}\n", back.certFile, front.certFile, front.keyFile)
	g := start(t, toUpstream+fmt.Sprintf("tls: {cert: %q, key: %q, client_ca: %q}",
		front.certFile, front.keyFile, writeFile(t, "clients.pem", ann.certPEM+bob.certPEM)), up.URL)
	as := func(path, key string, certs ...tls.Certificate) reply {
		transport := &http.Transport{ForceAttemptHTTP2: true, TLSClientConfig: &tls.Config{RootCAs: front.pool, Certificates: certs}}
		defer transport.CloseIdleConnections()
		return read(transport.RoundTrip(request("POST", g.URL+path, key, payment)))
	}

	first := as("/", "k", ann.Certificate).want(t, 201, "succeeded")
	d := up.last()
	if first.ProtoMajor != 2 || d.ProtoMajor != 2 || d.Header.Get("X-Forwarded-Proto") != "https" || "https://"+d.Host != up.URL {
		t.Errorf("the client spoke %s, and the upstream %s as %s with %v", first.Proto, d.Proto, d.Host, d.Header)
	}
	wantText(t, d.Header.Get("X-Forwarded-Client-Cert"), `Subject="CN=ann"`)
	as("/", "k", ann.Certificate).wantReplayOf(t, first)
	as("/", "k", bob.Certificate).want(t, 422, "unknown")
	if as("/", "k").err == nil {
		t.Error("a client with no certificate was served")
	}
	as("/drop", "d", ann.Certificate).want(t, 502, "unknown")
	up.want(t, 2)

	// A failed handshake sends nothing.
	post(start(t, "", up.URL).URL, "k", payment).want(t, 503, "not-applied")
	// A WebSocket needs HTTP/1, whatever else the upstream offers.
	openSocket(t, start(t, toUpstream, up.URL).URL+"/socket")
}

func TestCleartextHTTP2OnBothSides(t *testing.T) {
	t.Parallel()
	h2c := new(http.Protocols)
	h2c.SetUnencryptedHTTP2(true)
	lines := make(chan string, 1)
	up := unstartedService(t, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/drop":
			drop(w, r)
		case "/events":
			feed("text/event-stream", lines)(w, r)
		default:
			created(w, r)
			w.Header().Set(http.TrailerPrefix+"Grpc-Status", "0")
		}
	})
	up.Config.Protocols = h2c
	up.Start()
	g := start(t, shortTimeouts, strings.Replace(up.URL, "http", "h2c", 1))
	transport := &http.Transport{Protocols: h2c}
	defer transport.CloseIdleConnections()

	for _, body := range []string{payment, strings.Repeat("x", 1<<20)} {
		r := read(transport.RoundTrip(request("POST", g.URL, "", body, "Te", "trailers"))).want(t, 201, "")
		if d := up.last(); r.ProtoMajor != 2 || d.ProtoMajor != 2 || d.body != body || d.Header.Get("Te") != "trailers" || r.Trailer.Get("Grpc-Status") != "0" {
			t.Errorf("the client spoke %s and got the trailers %v; the upstream spoke %s and got %v", r.Proto, r.Trailer, d.Proto, d.Header)
		}
	}
	read(transport.RoundTrip(request("DELETE", g.URL+"/drop", "k", ""))).want(t, 502, "unknown")
	up.want(t, 3)

	events := must(transport.RoundTrip(request("POST", g.URL+"/events", "", payment)))
	time.Sleep(silence)
	lines <- "data: late\n"
	close(lines)
	wantText(t, read(events, nil).want(t, 200, "").body, "late")
}
