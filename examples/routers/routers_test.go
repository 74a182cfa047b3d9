package routers_test

import (
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	chimiddleware "github.com/go-chi/chi/v5/middleware"
	"github.com/labstack/echo/v5"
	echomiddleware "github.com/labstack/echo/v5/middleware"

	"github.com/onceward/onceward/examples/routers"
	"github.com/onceward/onceward/idem"
	"github.com/onceward/onceward/idem/idemhttp"
	"github.com/onceward/onceward/store/memstore"
)

func init() {
	gin.SetMode(gin.TestMode)
	slog.SetDefault(slog.New(slog.DiscardHandler))
}

func newOnce() *idemhttp.Middleware {
	once, err := idemhttp.New(idem.New(memstore.New(), idem.Options{}), idemhttp.Options{})
	if err != nil {
		panic(err)
	}
	return once
}

// Each stack serves h under POST /{name}. POST /declined, /failed and /silent are written in the
// router's own style.
type stack func(once *idemhttp.Middleware, h http.HandlerFunc) http.Handler

var compress = chimiddleware.Compress(5)

func chiRoutes(router *chi.Mux, h http.HandlerFunc) http.Handler {
	router.Post("/{name}", h)
	router.Post("/declined", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusPaymentRequired) })
	router.Post("/failed", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) })
	router.Post("/silent", func(http.ResponseWriter, *http.Request) {})
	return router
}

func ginRoutes(router *gin.Engine, h http.HandlerFunc) http.Handler {
	router.POST("/:name", gin.WrapH(h))
	router.POST("/declined", func(c *gin.Context) { c.Status(http.StatusPaymentRequired) })
	router.POST("/failed", func(c *gin.Context) { _ = c.AbortWithError(http.StatusInternalServerError, io.EOF) })
	router.POST("/silent", func(*gin.Context) {})
	return router
}

func echoRoutes(e *echo.Echo, h http.HandlerFunc) http.Handler {
	e.POST("/:name", echo.WrapHandler(h))
	e.POST("/declined", func(*echo.Context) error { return echo.NewHTTPError(http.StatusPaymentRequired, "declined") })
	e.POST("/failed", func(*echo.Context) error { return io.EOF })
	e.POST("/silent", func(*echo.Context) error { return nil })
	return e
}

var stacks = map[string]stack{
	"chi, compression below": func(once *idemhttp.Middleware, h http.HandlerFunc) http.Handler {
		router := chi.NewRouter()
		router.Use(once.Wrap)
		router.Use(compress)
		return chiRoutes(router, h)
	},
	"chi, compression above": func(once *idemhttp.Middleware, h http.HandlerFunc) http.Handler {
		router := chi.NewRouter()
		router.Use(chimiddleware.Recoverer, compress, once.Wrap)
		return chiRoutes(router, h)
	},
	"Gin, compression above": func(once *idemhttp.Middleware, h http.HandlerFunc) http.Handler {
		router := gin.New()
		router.Use(routers.Gin(once))
		return compress(ginRoutes(router, h))
	},
	"Gin, compression below": func(once *idemhttp.Middleware, h http.HandlerFunc) http.Handler {
		router := gin.New()
		router.Use(gin.RecoveryWithWriter(io.Discard), routers.Gin(once))
		return ginRoutes(router, compress(h).ServeHTTP)
	},
	"Gin, wrapped whole": func(once *idemhttp.Middleware, h http.HandlerFunc) http.Handler {
		return once.Wrap(compress(ginRoutes(gin.New(), h)))
	},
	"Echo, compression below": func(once *idemhttp.Middleware, h http.HandlerFunc) http.Handler {
		e := echo.New()
		e.Use(routers.Echo(once))
		e.Use(echomiddleware.Gzip())
		return echoRoutes(e, h)
	},
	"Echo, compression above": func(once *idemhttp.Middleware, h http.HandlerFunc) http.Handler {
		e := echo.New()
		e.Use(echomiddleware.Recover(), echomiddleware.Gzip(), routers.Echo(once))
		return echoRoutes(e, h)
	},
	"Echo, wrapped whole": func(once *idemhttp.Middleware, h http.HandlerFunc) http.Handler {
		e := echo.New()
		e.Use(echomiddleware.Gzip())
		return once.Wrap(echoRoutes(e, h))
	},
}

type client struct {
	*httptest.Server
	t *testing.T
}

func serve(t *testing.T, h http.Handler) client {
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	server.Client().Timeout = time.Minute
	server.Client().Transport.(*http.Transport).DisableCompression = true
	return client{server, t}
}

// post checks the answer's head, and returns its body without its coding.
func (c client) post(path, key, coding, want string) (*http.Response, io.Reader) {
	c.t.Helper()
	r, _ := http.NewRequest(http.MethodPost, c.URL+path, strings.NewReader("{}"))
	if r.Header.Set("Accept-Encoding", coding); key != "" {
		r.Header.Set("Idempotency-Key", key)
	}
	resp, err := c.Client().Do(r)
	if err != nil {
		c.t.Fatal(err)
	}
	c.t.Cleanup(func() { resp.Body.Close() })
	head := fmt.Sprintln(resp.StatusCode, resp.Header.Get("Idempotency-Status"), resp.Header.Get("Idempotent-Replayed"), resp.Header.Get("Content-Encoding"))
	if got := strings.Join(strings.Fields(head), " "); got != want {
		c.t.Fatalf("%s: got %q, want %q", path, got, want)
	}
	if resp.Header.Get("Content-Encoding") == "" {
		return resp, resp.Body
	}
	plain, err := gzip.NewReader(resp.Body)
	if err != nil {
		c.t.Fatal(err)
	}
	return resp, plain
}

func TestStreamTrailersCompressionAndController(t *testing.T) {
	for name, build := range stacks {
		t.Run(name, func(t *testing.T) {
			var runs atomic.Int64
			heard := make(chan struct{})
			c := serve(t, build(newOnce(), func(w http.ResponseWriter, r *http.Request) {
				runs.Add(1)
				w.Header().Set("Content-Type", "text/plain")
				w.Header().Set("Trailer", "Checksum")
				fmt.Fprint(w, "first,")
				rc := http.NewResponseController(w)
				if err := errors.Join(rc.SetWriteDeadline(time.Now().Add(time.Hour)), rc.SetReadDeadline(time.Time{}), rc.Flush()); err != nil {
					t.Error(err)
				}
				select {
				case <-heard:
				case <-r.Context().Done():
				}
				fmt.Fprint(w, "second")
				w.Header().Set("Checksum", "abc")
			}))
			ends := func(resp *http.Response, body io.Reader, want string) {
				t.Helper()
				if got, err := io.ReadAll(body); err != nil || string(got) != want || resp.Trailer.Get("Checksum") != "abc" {
					t.Errorf("got %q, trailer %v, %v", got, resp.Trailer, err)
				}
			}

			resp, body := c.post("/pay", "k", "gzip", "200 succeeded gzip")
			if _, err := io.ReadFull(body, make([]byte, len("first,"))); err != nil {
				t.Fatal(err)
			}
			close(heard)
			ends(resp, body, "second")
			resp, body = c.post("/pay", "k", "gzip", "200 succeeded true gzip")
			ends(resp, body, "first,second")
			resp, body = c.post("/pay", "k", "identity", "200 succeeded true")
			ends(resp, body, "first,second")
			if runs.Load() != 1 {
				t.Errorf("ran %d times", runs.Load())
			}
			resp, body = c.post("/pay", "", "identity", "200")
			ends(resp, body, "first,second")
		})
	}
}

func TestOutcomesInEachRoutersStyle(t *testing.T) {
	for name, build := range stacks {
		t.Run(name, func(t *testing.T) {
			c := serve(t, build(newOnce(), func(http.ResponseWriter, *http.Request) { panic("oops") }))
			for _, step := range [][3]string{
				{"/declined", "d", "402 rejected"}, {"/declined", "d", "402 rejected true"}, {"/declined", "", "402"},
				{"/silent", "s", "200 succeeded"}, {"/silent", "s", "200 succeeded true"},
				{"/failed", "f", "500 unknown"}, {"/failed", "f", "500 unknown"},
				{"/panic", "p", "500 unknown"},
				{"/_onceward/keys/v/void", "", "200"}, {"/silent", "v", "410 void"},
			} {
				c.post(step[0], step[1], "identity", step[2])
			}
		})
	}
}

func TestGinErrorWithNoReplyIsNotASuccess(t *testing.T) {
	router := gin.New()
	router.Use(routers.Gin(newOnce()))
	router.POST("/", func(c *gin.Context) { _ = c.Error(io.EOF) })
	serve(t, router).post("/", "k", "identity", "502 unknown")
}

func TestEchoWrapMiddlewareStoresNoFalseSuccess(t *testing.T) {
	e := echo.New()
	e.Use(echo.WrapMiddleware(newOnce().Wrap))
	c := serve(t, echoRoutes(e, nil))
	c.post("/failed", "k", "identity", "500 unknown")
	c.post("/failed", "k", "identity", "500 unknown")
}
