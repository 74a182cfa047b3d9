package demo

// A scenario is one thing that goes wrong, in the same way for both services.
type scenario struct {
	title  [2]string
	remedy string // what Onceward does about it
	clicks int
	// fault decides the fate of a request. charge counts the order's charge requests from 1, and is
	// 0 for any other request.
	fault func(charge int) fate
}

func first(f fate) func(int) fate {
	return func(charge int) fate {
		if charge == 1 {
			return f
		}
		return deliver
	}
}

var scenarios = []scenario{
	{
		title: [2]string{"The reply is lost"}, remedy: "replays the stored reply",
		clicks: 1, fault: first(loseReply),
	},
	{
		title: [2]string{"The customer clicks", `"Pay" twice`}, remedy: "both clicks share one run",
		clicks: 2, fault: first(deliver),
	},
	{
		title: [2]string{"The worker is killed", "just after it charges"}, remedy: "checks before it reruns*",
		clicks: 1, fault: first(killWorker),
	},
	{
		title: [2]string{"Every reply is lost"}, remedy: "does not guess",
		clicks: 1, fault: func(int) fate { return loseReply },
	},
	{
		title: [2]string{"The requests arrive after", "the client has given up"}, remedy: "voids the key first",
		clicks: 1, fault: func(charge int) fate {
			if charge > 0 {
				return delay
			}
			return deliver
		},
	},
}
