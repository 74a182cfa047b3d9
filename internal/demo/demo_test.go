package demo

import (
	"strings"
	"testing"
)

func TestWhatCountsAsWrong(t *testing.T) {
	for r, want := range map[result]bool{
		{0, paid}: true, {1, paid}: false, {2, paid}: true,
		{0, failed}: false, {1, failed}: true,
		{0, unknown}: false, {1, unknown}: false, {2, unknown}: true,
	} {
		if r.wrong() != want {
			t.Errorf("%+v: wrong = %v", r, r.wrong())
		}
	}
}

func TestTheTableShowsWhateverHappened(t *testing.T) {
	var out strings.Builder
	table := table{out: &out, color: true}
	table.row(scenarios[0], [2]result{{1, paid}, {4, failed}})
	table.foot()
	for _, want := range []string{"| \x1b[32mcharged once        ok\x1b[0m |", "charged 4 times     WRONG", "4 charges, 1 wrong"} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("no %q in\n%s", want, &out)
		}
	}
}
