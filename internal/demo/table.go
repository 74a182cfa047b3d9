package demo

import (
	"fmt"
	"io"
	"strings"
)

// The columns' widths, which with their rules come to 79.
const (
	titleWidth = 25
	plainWidth = 22
	guardWidth = 25
)

// A table prints the results as they come, in ASCII, which every terminal shows alike.
type table struct {
	out   io.Writer
	color bool
	err   error

	orders         int
	charges, wrong [2]int
}

func (t *table) print(text string) {
	if t.err == nil {
		_, t.err = io.WriteString(t.out, text)
	}
}

func (t *table) line(title, plain, guarded string) {
	t.print(strings.TrimRight(fmt.Sprintf(" %-*s | %-*s | %s", titleWidth, title, plainWidth, plain, guarded), " ") + "\n")
}

func (t *table) rule() {
	t.print(strings.Repeat("-", titleWidth+2) + "+" + strings.Repeat("-", plainWidth+2) + "+" + strings.Repeat("-", guardWidth+1) + "\n")
}

func (t *table) head() {
	t.print(fmt.Sprintf(`%d customers each pay once, and each time something goes wrong. The sockets and
processes are real, and the charges are counted from the service's own ledger.

`, len(scenarios)))
	t.line("What goes wrong", "Plain retries", "With Onceward")
	t.rule()
}

func (t *table) row(s scenario, results [2]result) {
	t.orders++
	for i, r := range results {
		t.charges[i] += r.charges
		if r.wrong() {
			t.wrong[i]++
		}
	}
	plain, guarded := results[0], results[1]
	t.line(s.title[0], t.verdict(plain, plainWidth), t.verdict(guarded, guardWidth))
	t.line(s.title[1], fmt.Sprintf("told %q", plain.told), fmt.Sprintf("told %q", guarded.told))
	t.line("", "", s.remedy)
	t.rule()
}

// verdict fills the whole width itself, since padding would count the colour codes.
func (t *table) verdict(r result, width int) string {
	text := fmt.Sprintf("charged %d times", r.charges)
	if r.charges < 3 {
		text = [...]string{"not charged", "charged once", "charged twice"}[r.charges]
	}
	word, code := "ok", "32"
	if r.wrong() {
		word, code = "WRONG", "1;31"
	}
	text = fmt.Sprintf("%-*s%s", width-len(word), text, word)
	if t.color {
		return "\x1b[" + code + "m" + text + "\x1b[0m"
	}
	return text
}

func (t *table) foot() {
	total := func(i int) string { return fmt.Sprintf("%d charges, %d wrong", t.charges[i], t.wrong[i]) }
	t.line(fmt.Sprintf("%d orders", t.orders), total(0), total(1))
	t.print(`
* It asks the ledger, through a function that you supply. Without one it
  answers "unknown" and holds the key. It never reruns on a guess.

To protect your own service, in any language, put the gateway in front of it
and send an Idempotency-Key header with each write:

  onceward gateway --upstream http://127.0.0.1:9000
`)
}
