package standin

import "net/http"

// Mailer sends mail. It honours idempotency keys: a repeat gets the first reply and sends nothing.
func Mailer(s *Service) {
	handle(s, "POST /mail", func(b *book, r *http.Request, in struct{ To, Order, Text string }) reply {
		if first, seen := b.Replies[r.Header.Get("Idempotency-Key")]; seen {
			return first
		}
		return ok(b.add("msg_", "mail", in.Order, in.To+": "+in.Text))
	})
}
