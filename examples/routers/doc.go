// Package routers shows the middleware in chi, Gin and Echo.
//
// Any router can be wrapped whole, as once.Wrap(router). Use it inside the router instead when
// other middleware, such as authentication, has to come first. chi takes once.Wrap as it is. For
// the others, copy [Gin] or [Echo].
package routers
