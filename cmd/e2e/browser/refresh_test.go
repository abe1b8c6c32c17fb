//go:build browser

package browser

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/cluster/config"
	"github.com/troupemq/troupe/cmd/internal/testkit"
)

func TestAFrozenNameServerIsMarkedStale(t *testing.T) {
	testkit.Parallel(t)
	server, b := testkit.StartTroupe(t), openTab(t)
	address := netip.MustParseAddrPort(server.NameServer)
	b.open(fmt.Sprintf("http://%v", netip.AddrPortFrom(address.Addr(), address.Port()+config.HTTPPortOffset)))
	b.see(figure("Brokers answering"), "1 of 1")
	b.see(card("Furthest behind"), "No consumer groups yet")
	b.see(card("Health"), "Checked")

	require.NoError(t, server.Freeze())
	b.see(page, "This is how it was at", "does not answer")
	assert.Equal(t, 1, b.count("//main//*[@role='alert']"), "an error shows once")
	assert.Zero(t, b.count("//*[@class='live']"), "every region is greyed")
	require.NoError(t, server.Thaw())
	await[bool](b, page, `e => !e.querySelector('.stale') || null`)

	b.goTo("Topics")
	b.click(button("Create topic"))
	require.NoError(t, server.Freeze())
	b.press("orders\r")
	b.see(dialog, "There is no answer yet")
	b.click(dialog + button("Stop waiting"))
	b.see(toast, "may still take effect")
	assert.Zero(t, b.count(dialog))
	require.NoError(t, server.Thaw())
	b.see(page, "orders")
}

func TestARefreshDisturbsNothing(t *testing.T) {
	t.Parallel()
	s, b := openShop(t), openTab(t)
	group, longKey := strings.Repeat("billing_", 15), strings.Repeat("k", 200)
	s.send(t, "order-1", strings.Repeat("body", 100))
	s.consume(group, func(*client.Delivery) error { return errors.New(strings.Repeat("declined", 40)) })

	b.step("the focus stays with its message", func(t *testing.T) {
		b.open(s.first.Console() + "/#/dead-letters/" + group)
		await[bool](b, row("order-1")+button("Redrive"), `e => { e.focus(); return true; }`)
		s.send(t, longKey, "{}")
		b.see(page+"//tbody/tr[1]", longKey)
		b.press("\r")
		b.see(dialog, "order-1")
		b.press("\x1b")
	})

	b.step("long names push no control out of view", func(t *testing.T) {
		for _, view := range []string{"dead-letters/" + group, "dead-letters", "groups", "groups/" + group, "topics/orders", "messages?q=" + longKey, ""} {
			run(b, chromedp.Evaluate[string](fmt.Sprintf(`location.hash = %q`, "#/"+view)))
			hidden := await[[]string](b, page+"//table", `() => document.querySelector('.loading') ? null :
				[...document.querySelectorAll('main :is(button, .button, input, select, th)')]
					.filter(e => e.getBoundingClientRect().right > document.documentElement.clientWidth).map(e => e.outerHTML)`)
			assert.Empty(t, hidden, view)
		}
	})

	b.step("a chart keeps its reading", func(*testing.T) {
		const chart = "//section[contains(@class, 'chart')]"
		at := await[[2]float64](b, chart+"/*[@role='img']", `e => { const box = e.getBoundingClientRect(); return [box.x + 5, box.y + 5]; }`)
		run(b, chromedp.MouseEvent("mouseMoved", at[0], at[1]))
		reading := await[string](b, chart+"//time", `e => e.parentNode.innerText`)
		axis := await[string](b, chart+"/*[@role='img']", `e => e.textContent`)
		await[bool](b, chart+"/*[@role='img']", fmt.Sprintf(`e => e.textContent !== %q || null`, axis))
		assert.Equal(b.t, reading, await[string](b, chart+"//*[contains(@class, 'legend')]", `e => e.innerText`))
	})
}
