package standin

import (
	"crypto/rand"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// Card numbers with a story. Any other valid number is simply charged.
const (
	CardGood        = "4242 4242 4242 4242"
	CardDeclined    = "4000 0000 0000 0002"
	CardReplyLost   = "4000 0000 0000 0119" // charged, but the reply never comes
	CardRequestLost = "4000 0000 0000 0127" // the request vanishes, and nothing is charged
)

var (
	cardNumber = regexp.MustCompile(`^\d{12,19}$`)
	cardExpiry = regexp.MustCompile(`^(0?[1-9]|1[0-2])[/.]?(?:20)?(\d\d)$`)
	cardCode   = regexp.MustCompile(`^\d{3,4}$`)
)

// Payments is a card payment provider.
func Payments(s *Service) {
	handle(s, "POST /tokens", tokenize)
	handle(s, "POST /charges", charge)
	handle(s, "POST /refunds", func(b *book, _ *http.Request, in struct{ Order, Charge string }) reply {
		return ok(b.add("re_", "refund", in.Order, in.Charge))
	})
}

// tokenize trades a card for a token, which holds its story and last four digits.
func tokenize(_ *book, _ *http.Request, card struct{ Number, Expiry, Code string }) reply {
	number := squeeze(card.Number)
	if !cardNumber.MatchString(number) || !luhn(number) {
		return refuse(http.StatusUnprocessableEntity, "number", "That card number is not valid. Please check the digits.")
	}
	date := cardExpiry.FindStringSubmatch(squeeze(card.Expiry))
	if date == nil {
		return refuse(http.StatusUnprocessableEntity, "expiry", "Please give the expiry date as month and year, like 08/39.")
	}
	month, _ := strconv.Atoi(date[1])
	year, _ := strconv.Atoi(date[2])
	if time.Date(2000+year, time.Month(month+1), 1, 0, 0, 0, 0, time.UTC).Before(time.Now()) {
		return refuse(http.StatusUnprocessableEntity, "expiry", "That card has expired.")
	}
	if !cardCode.MatchString(squeeze(card.Code)) {
		return refuse(http.StatusUnprocessableEntity, "code", "The security code is the 3 or 4 digits on the card.")
	}
	story := map[string]string{
		squeeze(CardDeclined): "declined", squeeze(CardReplyLost): "replylost", squeeze(CardRequestLost): "requestlost",
	}[number]
	return ok(object{"token": "tok_" + story + "_" + number[len(number)-4:] + "_" + rand.Text()})
}

func charge(b *book, _ *http.Request, in struct {
	Order, Token string
	Cents        int
}) reply {
	token := strings.Split(in.Token, "_")
	if len(token) != 4 {
		return refuse(http.StatusUnprocessableEntity, "token", "No such token.")
	}
	story, last4 := token[1], token[2]
	switch story {
	case "declined":
		return refuse(http.StatusPaymentRequired, "card_declined", "The card was declined.")
	case "requestlost":
		return reply{lost: true}
	}
	answer := ok(object{"id": b.add("ch_", "charge", in.Order, strconv.Itoa(in.Cents)).ID, "order": in.Order, "last4": last4})
	answer.lost = story == "replylost"
	return answer
}

// squeeze drops the spaces and dashes that people type between digits.
func squeeze(s string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) || r == '-' {
			return -1
		}
		return r
	}, s)
}

func luhn(number string) bool {
	sum := 0
	for i, c := range number {
		d := int(c - '0')
		if (len(number)-i)%2 == 0 {
			d = d*2%10 + d/5
		}
		sum += d
	}
	return sum%10 == 0
}
