//go:build linux

package main

import "testing"

func TestCheck(t *testing.T) {
	first := entry{op: 1, caller: 2, request: requestID{7, 1}, receipt: 100}
	second := entry{op: 1, caller: 2, request: requestID{7, 2}, receipt: 200}
	strangers := entry{op: 1, caller: 3, request: requestID{8, 1}, receipt: 300}
	told := func(c claim, id requestID) fact { return fact{claim: c, op: 1, caller: 2, request: id} }
	got := func(r receipt) fact { return fact{claim: gotReply, op: 1, caller: 2, reply: r} }
	type broken = [properties]int
	for name, c := range map[string]struct {
		facts   []fact
		effects []entry
		scoped  bool
		want    broken
	}{
		"a success and its replay": {[]fact{told(keyTookEffect, first.request), got(first.reply()), got(first.reply())}, []entry{first}, false, broken{}},
		"other requests failed":    {[]fact{told(requestFailed, second.request), told(callFailed, strangers.request)}, []entry{first}, false, broken{}},
		"a refusal":                {[]fact{told(keyNeverWill, first.request), got(receipt{1, 2, 0})}, nil, false, broken{}},
		"twice":                    {nil, []entry{first, second}, false, broken{atMostOnce: 1}},
		"once for each caller":     {nil, []entry{first, strangers}, false, broken{atMostOnce: 1}},
		"once in each scope":       {nil, []entry{first, strangers}, true, broken{}},
		"void, but ran":            {[]fact{told(keyNeverWill, strangers.request)}, []entry{first}, false, broken{failureIsTrue: 1}},
		"a failed call ran":        {[]fact{told(callFailed, requestID{call: 7})}, []entry{second}, false, broken{failureIsTrue: 1}},
		"a failed request ran":     {[]fact{told(requestFailed, first.request)}, []entry{first}, false, broken{failureIsTrue: 1}},
		"a success never ran":      {[]fact{told(keyTookEffect, first.request)}, nil, false, broken{successIsTrue: 1}},
		"a reply was made up":      {[]fact{got(second.reply())}, []entry{first}, false, broken{successIsTrue: 1}},
		"a reply was damaged":      {[]fact{told(gotGarbage, first.request)}, []entry{first}, false, broken{successIsTrue: 1}},
		"replies differ":           {[]fact{got(first.reply()), got(second.reply())}, []entry{first, second}, false, broken{atMostOnce: 1, successIsTrue: 1}},
		"another caller's reply":   {[]fact{got(strangers.reply())}, []entry{strangers}, false, broken{repliesArePrivate: 1}},
		"another key's refusal":    {[]fact{got(receipt{9, 2, 0})}, nil, false, broken{repliesArePrivate: 1}},
		"no answer, counted once":  {[]fact{told(neverAnswered, requestID{}), told(neverAnswered, requestID{})}, nil, false, broken{doubtEnds: 1}},
	} {
		if v := check(c.facts, c.effects, c.scoped); v.Broken != c.want || (len(v.Examples) == 0) != (c.want == broken{}) {
			t.Errorf("%s: got %v, want %v: %q", name, v.Broken, c.want, v.Examples)
		}
	}
}
