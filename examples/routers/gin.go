package routers

import (
	"bufio"
	"net"
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/onceward/onceward/idem/idemhttp"
)

// Gin adapts the middleware for Engine.Use. Middleware that turns Context.Errors into a reply must
// come after it. A Gin chain runs only once, so for Options.Tx wrap the whole engine instead.
func Gin(once *idemhttp.Middleware) gin.HandlerFunc {
	return func(c *gin.Context) {
		outer, request, ran := c.Writer, c.Request, false
		defer func() { c.Writer, c.Request = outer, request }()
		defer c.Abort() // after a replay or a refusal, the rest of the chain must not run
		once.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if ran {
				panic("a Gin chain cannot run twice")
			}
			c.Request, ran = r, true
			if _, keyed := idemhttp.KeyOf(r.Context()); !keyed {
				c.Next()
				return
			}
			inner := &ginWriter{ResponseWriter: w, status: outer.Status(), size: -1}
			c.Writer = inner
			c.Next()
			if len(c.Errors) > 0 && !inner.Written() && inner.status == http.StatusOK {
				once.Fail(w, r, c.Errors.Last()) // an error that no reply reports is not a success
			} else if inner.status != http.StatusOK {
				inner.WriteHeaderNow()
			}
		})).ServeHTTP(outer, request)
	}
}

// ginWriter is a gin.ResponseWriter. As Gin's own does, it holds the status until the first write.
type ginWriter struct {
	http.ResponseWriter
	status, size int
}

func (w *ginWriter) WriteHeader(code int) {
	if code > 0 && !w.Written() {
		w.status = code
	}
}

func (w *ginWriter) WriteHeaderNow() {
	if !w.Written() {
		w.size = 0
		w.ResponseWriter.WriteHeader(w.status)
	}
}

func (w *ginWriter) Write(p []byte) (int, error) {
	w.WriteHeaderNow()
	n, err := w.ResponseWriter.Write(p)
	w.size += n
	return n, err
}

func (w *ginWriter) Flush() {
	w.WriteHeaderNow()
	_ = http.NewResponseController(w.ResponseWriter).Flush()
}

func (w *ginWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return http.NewResponseController(w.ResponseWriter).Hijack()
}

func (w *ginWriter) WriteString(s string) (int, error) { return w.Write([]byte(s)) }
func (w *ginWriter) Status() int                       { return w.status }
func (w *ginWriter) Size() int                         { return w.size }
func (w *ginWriter) Written() bool                     { return w.size >= 0 }
func (w *ginWriter) Unwrap() http.ResponseWriter       { return w.ResponseWriter }
func (w *ginWriter) Pusher() http.Pusher               { return nil }

// CloseNotify never fires: keyed work goes on when its client leaves.
func (w *ginWriter) CloseNotify() <-chan bool { return nil }
