//go:build browser

package browser

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/troupemq/troupe/cluster"
	"github.com/troupemq/troupe/cmd/internal/testkit"
)

func TestSigningInAsAPersonDoes(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "plain_acl.yml")
	setSecret := func(secret string) {
		testkit.WriteText(t, file, fmt.Sprintf(`accounts:
  - {accessKey: shop-app, secretKey: the-shop's-own}
  - {accessKey: operator, secretKey: %s, admin: true}
`, secret))
	}
	setSecret("第一个-secret")
	node, b := startNode(t, cluster.Config{Set: []string{"aclEnable=true", "aclConfigFile=" + file}}), openTab(t)
	const keyField, secretField, user = "Access key or user name", "Secret key or password", "//*[@id='user']"
	signIn := func(key, secret string) {
		await[bool](b, field(keyField), `e => { e.form.reset(); return true; }`)
		b.fill(keyField, key)
		b.fill(secretField, secret+"\r")
	}

	b.step("a link leads to the sign-in page, which says why it refuses", func(t *testing.T) {
		b.open(node.Console() + "/#/groups")
		b.see("//h1", "Sign in")
		assert.Zero(t, b.count("//*[@role='alert']/*"), "nothing has gone wrong yet")
		signIn("operator", "a-guess")
		b.see(page, "The access key is unknown, or the secret key is wrong.")
		signIn("shop-app", "the-shop's-own")
		b.see(page, "This needs an admin, and the account shop-app is not one.")
	})

	b.step("signing in leads to the link, and outlasts a reload", func(t *testing.T) {
		signIn("operator", "第一个-secret")
		b.see(page, "No consumer groups yet")
		b.see(user, "operator")
		run(b, chromedp.Reload())
		b.see(page, "No consumer groups yet")
		assert.NotContains(t, run(b, chromedp.Evaluate[string](`JSON.stringify(localStorage) + document.cookie + location.href`)), "secret")
	})

	b.step("signing out ends the session at the node", func(t *testing.T) {
		token := run(b, chromedp.Evaluate[string](`localStorage.session`))
		b.click(button("Sign out"))
		b.see("//h1", "Sign in")
		await[bool](b, page, fmt.Sprintf(`e => { fetch('session', {headers: {'Troupe-Session': %q}}).then(r => window.status401 = r.status === 401); return window.status401 || null; }`, token))
		run(b, chromedp.Reload())
		b.see("//h1", "Sign in")
	})

	b.step("signing in and out in another tab counts for this one", func(t *testing.T) {
		ctx, stop := chromedp.NewContext(b.ctx)
		defer stop()
		other := &tab{t: t, ctx: ctx}
		_, err := chromedp.Run(ctx, chromedp.Navigate(node.Console())) // the tab lasts as long as the context of its first action
		require.NoError(t, err)
		other.fill(keyField, "operator")
		other.fill(secretField, "第一个-secret\r")
		b.see(user, "operator")
		other.click(button("Sign out"))
		b.see("//h1", "Sign in")
	})

	b.step("a new secret ends the session, under an open dialog too", func(t *testing.T) {
		signIn("operator", "第一个-secret")
		b.goTo("Topics")
		b.click(button("Create topic"))
		setSecret("the-second-secret")
		b.see(page, "Your session has ended, since the account's secret key or rights have changed.")
		assert.Zero(t, b.count(dialog))
		signIn("operator", "the-second-secret")
		b.see("//h1", "Topics")
	})
}
