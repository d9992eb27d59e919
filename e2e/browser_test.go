package e2e

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
)

// browser returns a tab of a new Chromium.
func browser(t *testing.T, more ...chromedp.ExecAllocatorOption) context.Context {
	t.Helper()
	path, err := exec.LookPath("chromium")
	if err != nil {
		t.Fatal("Missing: Chromium (Debian: apt install chromium)")
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.WindowSize(1280, 900), chromedp.WSURLReadTimeout(time.Minute))
	options = append(options, more...)
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox)
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	t.Cleanup(cancel)
	ctx, stop := chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(stop)
	tab, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(closeTab)
	must(t, chromedp.Do(tab, chromedp.Navigate("about:blank")))
	return tab
}

func evaluate(t *testing.T, tab context.Context, script string) string {
	t.Helper()
	text, err := chromedp.Run(tab, chromedp.Evaluate[string](script))
	must(t, err)
	return text
}

func pageText(t *testing.T, tab context.Context) string {
	t.Helper()
	return evaluate(t, tab, "document.body.innerText")
}

func screenshotsWanted() bool { return os.Getenv("HEARTH_SCREENSHOTS") != "" }

// screenshot saves the page if HEARTH_SCREENSHOTS names a folder.
func screenshot(t *testing.T, tab context.Context, name string) {
	t.Helper()
	if dir := os.Getenv("HEARTH_SCREENSHOTS"); dir != "" {
		image, err := chromedp.Run(tab, chromedp.FullScreenshot(100))
		must(t, err)
		must(t, os.WriteFile(filepath.Join(dir, name+".png"), image, 0o600))
	}
}

func navigate(t *testing.T, tab context.Context, url string) {
	t.Helper()
	must(t, chromedp.Do(tab, chromedp.Navigate(url)))
}

// awaited is evaluate for a promise.
func awaited(t *testing.T, tab context.Context, promise string) (text string) {
	t.Helper()
	evaluate(t, tab, `window.outcome = ""; (`+promise+`).then((value) => { window.outcome = String(value) }); ""`)
	eventually(t, "the promise settles", func() bool {
		text = evaluate(t, tab, "window.outcome")
		return text != ""
	})
	return text
}
