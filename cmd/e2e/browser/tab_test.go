//go:build browser

package browser

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/network"
	cdppage "github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const patience, pause = time.Minute, 50 * time.Millisecond

// A busy Chromium handles clicks and keys ahead of hashchange, so a view can outlive its URL
// for long enough to be used. watchLeaving keeps window.leaving true meanwhile.
const watchLeaving = `navigation.addEventListener('navigate', event => { window.leaving ||= event.hashChange; });
	addEventListener('hashchange', () => { window.leaving = false; });`

// tab is a browser, used as a person uses it. Elements are named in XPath.
type tab struct {
	t   *testing.T
	ctx context.Context

	mu               sync.Mutex
	errors, requests []string
}

func openTab(t *testing.T) *tab { return openTabIn(t, "en-US") }

// openTabIn opens a browser that prefers a language.
func openTabIn(t *testing.T, language string) *tab {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.DisableGPU, chromedp.WindowSize(1280, 900), chromedp.Flag("accept-lang", language),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP rebound.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	if path := os.Getenv("CHROMIUM"); path != "" {
		options = append(options, chromedp.ExecPath(path))
	}
	ctx, stop := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(stop)
	ctx, stop = chromedp.NewContext(ctx)
	t.Cleanup(stop)
	b := &tab{t: t, ctx: ctx}
	require.NoError(t, chromedp.Listen(ctx, func(event any) {
		if sent, ok := event.(*network.EventRequestWillBeSent); ok {
			b.note(&b.requests, sent.Request.URL)
		}
	}))
	_, err := chromedp.Call(ctx, cdppage.AddScriptToEvaluateOnNewDocument, cdppage.AddScriptToEvaluateOnNewDocumentParams{Source: watchLeaving})
	require.NoError(t, err)
	console := chromedp.Console(ctx)
	go func() {
		for message, err := range console {
			if err != nil {
				return
			}
			if message.Type != "debug" {
				b.note(&b.errors, message.String())
			}
		}
	}()
	return b
}

func (b *tab) note(list *[]string, line string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	*list = append(*list, line)
}

// step runs a part of a story, which ends if the part fails.
func (b *tab) step(name string, part func(t *testing.T)) {
	story := b.t
	passed := story.Run(name, func(t *testing.T) {
		b.t = t
		part(t)
	})
	if b.t = story; !passed {
		story.FailNow()
	}
}

func (b *tab) logged() (errors, requests []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.errors), slices.Clone(b.requests)
}

// checkClean fails if the pages have logged anything, or asked another origin for anything.
func (b *tab) checkClean(origin string) {
	b.t.Helper()
	errors, requests := b.logged()
	assert.Empty(b.t, errors)
	assert.Contains(b.t, requests, origin+"/session")
	assert.Empty(b.t, slices.DeleteFunc(requests, func(url string) bool {
		return strings.HasPrefix(url, origin+"/") || strings.HasPrefix(url, "data:") // the browser's own icons in inputs
	}))
}

func run[T any](b *tab, action chromedp.Action[T]) T {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	require.NoError(b.t, err)
	return result
}

// await applies a function to an element, until there is one and the result is not null.
func await[T any](b *tab, element, function string) T {
	b.t.Helper()
	script := fmt.Sprintf(`(e => !window.leaving && e?.checkVisibility() ? (%s)(e) : null)(document.evaluate(%q, document, null, 9).singleNodeValue)`, function, element)
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(pause) {
		if result, err := chromedp.Run(b.ctx, chromedp.Evaluate[*T](script)); err == nil && result != nil { // an error: it is navigating
			return *result
		}
	}
	errors, _ := b.logged()
	b.t.Fatalf("waited in vain for %s\nwith %s\nThe page logged %q, and reads:\n%s", element, function, errors, run(b, chromedp.Evaluate[string]("document.body.innerText")))
	panic("unreachable")
}

func (b *tab) open(url string) {
	b.t.Helper()
	run(b, chromedp.Navigate(url))
	await[bool](b, "//body", `e => !e.querySelector('main') || e.className ? true : null`) // the console has asked who is signed in
}

// see waits for an element that shows all the texts. Any white space reads as one space.
func (b *tab) see(element string, texts ...string) {
	b.t.Helper()
	for _, text := range texts {
		await[bool](b, element, fmt.Sprintf(`e => e.innerText.replace(/\s+/g, ' ').includes(%q) || null`, text))
	}
}

func (b *tab) count(elements string) int {
	b.t.Helper()
	return run(b, chromedp.Evaluate[int](fmt.Sprintf(`document.evaluate(%q, document).numberValue`, "count("+elements+")")))
}

// click waits until the element is enabled, uncovered and at rest. Of a link that wraps, it aims at the first line.
func (b *tab) click(element string) {
	b.t.Helper()
	at := await[[2]float64](b, element, `e => {
		e.scrollIntoView({block: 'nearest'});
		const box = e.getClientRects()[0], at = [box.x + box.width / 2, box.y + box.height / 2];
		return !e.disabled && !document.querySelector('.loading') && e.contains(document.elementFromPoint(...at)) ? at : null;
	}`)
	run(b, chromedp.MouseClickXY(at[0], at[1]))
}

func (b *tab) press(keys string) {
	b.t.Helper()
	run(b, chromedp.KeyEvent(keys))
}

func (b *tab) fill(label, text string) {
	b.t.Helper()
	b.click(field(label))
	b.press(text)
}

// find searches by the keyboard's shortcut. press would type the slash even though the page has taken it.
func (b *tab) find(text string) {
	b.t.Helper()
	_, err := chromedp.Call(b.ctx, input.DispatchKeyEvent, input.DispatchKeyEventParams{Type: input.DispatchKeyEventTypeKeyDown, Key: "/", Text: "/"})
	require.NoError(b.t, err)
	b.press(text + "\r")
}

func (b *tab) goTo(section string) {
	b.t.Helper()
	b.click("//aside" + link(section))
	b.see("//h1[.='"+section+"']", section)
}

const dialog, toast, page = "//dialog", "//*[@id='toast']", "//main"

func link(text string) string   { return "//a[.='" + text + "']" }
func button(text string) string { return "//button[.='" + text + "']" }
func card(title string) string  { return "//section[@aria-label='" + title + "']" }
func row(cell string) string    { return "//tr[td[.='" + cell + "']]" }
func figure(name string) string { return "//dt[.='" + name + "']/../dd" }
func field(label string) string {
	return "(//label[span='" + label + "']/*[2] | //input[@aria-label='" + label + "'])"
}
