//go:build browser

package browser

import (
	"errors"
	"fmt"
	"regexp"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/actors/client"
)

// english finds words that only a sentence or a label has, and no name in these tests.
var english = regexp.MustCompile(`(?i)\b(the|is|are|has|have|of|and|no|not|it|its|ago|at|messages?|queues?)\b`)

func TestTheConsoleFollowsAChineseBrowser(t *testing.T) {
	t.Parallel()
	s, b := openShop(t), openTabIn(t, "zh-CN,en")
	receipt := s.send(t, "order-1", "{}")
	billing := s.consume("billing", func(*client.Delivery) error { return errors.New("余额不足") })
	views := []string{"", "topics", "topics/orders", "groups", "groups/billing", "retries/billing", "dead-letters", "dead-letters/billing",
		"messages?q=order-1", "messages/" + receipt.ID, "timers", "transactions", "topics/absent", "nowhere"}
	readAll := func(t *testing.T) {
		for _, view := range views {
			run(b, chromedp.Evaluate[string](fmt.Sprintf(`location.hash = %q`, "#/"+view)))
			text := await[string](b, "//body", `e => e.querySelector('.loading') ? null :
				[...e.querySelectorAll('code')].reduce((text, command) => text.replace(command.innerText, ''), e.innerText)`)
			assert.Empty(t, english.FindAllString(text, -1), "%s reads:\n%s", view, text)
		}
	}

	b.step("pages and findings are in Chinese, and users' text is as it was", func(t *testing.T) {
		b.open(s.first.Console() + "/#/dead-letters/billing")
		b.see(row("order-1"), "余额不足", "重投")
		assert.Equal(t, "zh-CN", run(b, chromedp.Evaluate[string](`document.documentElement.lang`)))
		b.goTo("概览")
		b.see(card("健康状况"), "消费组 billing", "它有 1 条消息已成为死信。", "troupe dlq redrive billing")
		readAll(t)
	})

	b.step("so are refusals", func(*testing.T) {
		create := func() {
			b.goTo("主题")
			b.click(button("创建主题"))
			b.press("audit\r")
		}
		create()
		b.see("//h1", "audit")
		create()
		b.see(dialog, "主题 audit 已存在。")
		b.press("\x1b")
	})

	b.step("and an outage", func(t *testing.T) {
		billing.stop()
		require.NoError(t, s.second.Close())
		b.goTo("概览")
		b.see(card("健康状况"), "它已从路由中消失")
		readAll(t)
		logged, _ := b.logged()
		assert.NotContains(t, fmt.Sprint(logged), "No translation")
	})

	b.step("a choice of language outlasts the browser's", func(*testing.T) {
		await[bool](b, "//*[@id='language']", `e => { e.focus(); return true; }`)
		b.press("E")
		b.see("//aside", "Overview")
	})
}
