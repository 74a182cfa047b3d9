package routers

import (
	"net/http"

	"github.com/labstack/echo/v5"

	"github.com/onceward/onceward/idem/idemhttp"
)

// Echo adapts the middleware for Echo.Use. echo.WrapMiddleware will not do: it turns a handler's
// error into a reply only after the middleware has returned, too late to be recorded.
func Echo(once *idemhttp.Middleware) echo.MiddlewareFunc {
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c *echo.Context) (err error) {
			outer, request := c.Response(), c.Request()
			defer func() { c.SetResponse(outer); c.SetRequest(request) }()
			once.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				c.SetRequest(r)
				if _, keyed := idemhttp.KeyOf(r.Context()); !keyed {
					err = next(c)
					return
				}
				inner := echo.NewResponse(w, c.Logger())
				c.SetResponse(inner)
				switch failure := next(c); {
				case failure != nil && inner.Committed:
					once.Fail(w, r, failure) // the reply is half written
				case failure != nil:
					c.Echo().HTTPErrorHandler(c, failure)
				case !inner.Committed && r.Context().Err() == nil:
					inner.WriteHeader(http.StatusOK)
				}
			})).ServeHTTP(outer, request)
			return err
		}
	}
}
