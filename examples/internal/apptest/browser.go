package apptest

import (
	"os"
	"os/exec"
	"testing"

	"github.com/go-rod/rod"
	"github.com/go-rod/rod/lib/launcher"
)

// Browser starts headless Chromium from PATH. It skips the test under -short.
func Browser(t *testing.T) *rod.Browser {
	t.Helper()
	if testing.Short() {
		t.Skip("needs Chromium")
	}
	path, err := exec.LookPath("chromium")
	if err != nil {
		t.Fatalf("this test needs Chromium: %v", err)
	}
	// The launcher's own folder may be another user's, and Chromium would then open the real profile.
	profile, err := os.MkdirTemp("", "onceward-chromium-")
	if err != nil {
		t.Fatal(err)
	}
	chromium := launcher.New().Bin(path).UserDataDir(profile).Leakless(false).NoSandbox(os.Geteuid() == 0).
		Set("disable-gpu").Set("disable-quic").Set("disable-component-update").
		// These only save time: no animation, and no hidden pages for the address bar.
		Set("force-prefers-reduced-motion").
		Append("disable-features", "WebUIOmniboxPopup", "WebUIOmniboxAimPopup", "InitialWebUI", "SpareRendererForSitePerProcess")
	control, err := chromium.Launch()
	if err != nil {
		t.Fatal(err)
	}
	browser := rod.New().ControlURL(control).NoDefaultDevice()
	t.Cleanup(func() {
		chromium.Kill()
		chromium.Cleanup()
	})
	if err := browser.Connect(); err != nil {
		t.Fatal(err)
	}
	return browser
}
