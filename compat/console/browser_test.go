package console

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-rod/rod"
	"github.com/go-rod/rod/lib/launcher"
	"github.com/go-rod/rod/lib/proto"
)

var screenshots = flag.String("screenshots", "", "write screenshots to this `folder`")

// reboundName resolves to loopback in the tests' browser, as a name does after DNS rebinding.
const reboundName = "rebound.test"

var (
	chromium *launcher.Launcher
	browser  = sync.OnceValues(func() (*rod.Browser, error) {
		path, err := exec.LookPath("chromium")
		if err != nil {
			return nil, err
		}
		// The launcher's own folder may be another user's, and Chromium would then open the real profile.
		profile, err := os.MkdirTemp("", "onceward-chromium-")
		if err != nil {
			return nil, err
		}
		l := launcher.New().Bin(path).UserDataDir(profile).Leakless(false).NoSandbox(os.Geteuid() == 0).
			Set("disable-gpu").Set("disable-quic").Set("disable-component-update").Set("no-proxy-server").
			Set("host-resolver-rules", "MAP "+reboundName+" 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
		url, err := l.Launch()
		if err != nil {
			return nil, err
		}
		chromium = l
		b := rod.New().ControlURL(url)
		return b, b.Connect()
	})
)

func TestMain(m *testing.M) {
	m.Run()
	if chromium != nil {
		chromium.Kill()
		chromium.Cleanup()
	}
}

// A tab fails its test on any error of the browser's, and on any uncaught one of the page's.
type tab struct {
	*rod.Page
	t *testing.T
}

func open(t *testing.T, url string) tab {
	t.Helper()
	b, err := browser()
	if err != nil {
		t.Fatal(err)
	}
	page, err := b.Page(proto.TargetCreateTarget{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = page.Close() })
	p := tab{page.Timeout(2 * time.Minute).WithPanic(func(v any) { t.Helper(); t.Fatal(v) }), t}
	p.MustEvalOnNewDocument(`window.faults = [];
		addEventListener("error", (e) => faults.push(e.message));
		addEventListener("unhandledrejection", (e) => faults.push(String(e.reason)));
		addEventListener("securitypolicyviolation", (e) => faults.push(e.violatedDirective));`)
	t.Cleanup(func() {
		if faults, err := page.Eval(`() => window.faults?.join("; ") ?? ""`); err == nil && faults.Value.Str() != "" {
			t.Errorf("the page had faults: %s", faults.Value.Str())
		}
	})
	p.MustSetViewport(1280, 860, 1, false).MustNavigate(url).MustWaitLoad()
	return p
}

// see waits until something that matches the selector is shown with the text.
func (p tab) see(selector, text string) {
	p.t.Helper()
	var shown string
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		got, err := p.Eval(`(s) => [...document.querySelectorAll(s)].filter((e) => e.checkVisibility()).map((e) => e.innerText).join("|")`, selector)
		if err != nil {
			continue // the page is loading
		}
		if shown = got.Value.Str(); strings.Contains(shown, text) {
			return
		}
	}
	p.t.Fatalf("%s shows %q, want %q", selector, shown, text)
}

func (p tab) click(selector string) { p.MustElement(selector).MustClick() }

// follow opens a listed key. The list is redrawn now and then, so it is found and clicked at once.
func (p tab) follow(key string) {
	p.see("#list .key a", key)
	p.MustEval(`(key) => [...document.querySelectorAll("#list .key a")].find((a) => a.textContent === key).click()`, key)
	p.see("#key", key)
}

func (p tab) fill(selector, text string) { p.MustElement(selector).MustSelectAllText().MustInput(text) }

func (p tab) shoot(name string) {
	if *screenshots != "" {
		p.MustEval(`() => { document.activeElement.blur(); scrollTo(0, 0); }`)
		p.MustScreenshot(filepath.Join(*screenshots, name+".png"))
	}
}
