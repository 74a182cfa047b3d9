// Checkout is a shop's payment page that charges each order once. See README.md.
package main

import (
	"context"
	"flag"

	"github.com/onceward/onceward/examples/internal/setup"
	"github.com/onceward/onceward/examples/internal/standin"
)

func main() {
	listen := flag.String("listen", "127.0.0.1:8090", "`address` to serve on")
	setup.Main("checkout", func(ctx context.Context, app *setup.App) error {
		shop := shop{app.API}
		pay := newPay(app.Guard, shop)
		app.Sweep(ctx, pay.Sweep) // finishes payments whose customers have left
		return app.Serve(ctx, *listen, site{shop, pay}.handler())
	}, standin.Payments, standin.Orders, standin.Mailer)
}
