//go:build browser

package browser

import (
	"testing"

	"github.com/troupemq/troupe/actors/client"
)

func TestAGroupIsCreatedChangedAndDeleted(t *testing.T) {
	t.Parallel()
	s, b := openShop(t), openTab(t)

	b.open(s.first.Console() + "/#/groups")
	b.click(button("Create group"))
	b.set("Name", "billing")
	b.set("Retry limit", "1.5")
	b.click(dialog + button("Create"))
	b.see(dialog, "“Retry limit” takes a whole number")
	b.set("Retry limit", "3")
	b.click(dialog + button("Create"))
	b.see(toast, "Created billing on broker-a, broker-b.")

	s.send(t, "order-1", "{}")
	billing := s.consume("billing", func(*client.Delivery) error { return client.ErrGiveUp })
	b.click(button("Settings"))
	b.see(field("Retry limit")+"[@value='3']", "")
	b.set("Retry delays", "1s, 2m")
	b.see(dialog, "This changes on broker-a, broker-b: Retry delays: 1s, 2m")
	b.click(dialog + button("Save"))
	b.see(toast, "Changed billing")
	b.see(figure("Dead letters"), "1")
	billing.stop()

	b.click(button("Settings"))
	b.see(field("Retry delays")+"[@value='1s, 2m']", "")
	b.set("Consuming", "false")
	b.see(dialog, "Its consumers get nothing until this is on again.")
	b.click(dialog + button("Save"))
	b.see(page, "Consuming is switched off", "No consumer is connected")

	b.click(button("Delete"))
	b.see(dialog, "This deletes its offsets, 1 dead letter, and the retries of 0 messages.")
	b.press("billing\r")
	b.see(page, "No consumer groups yet")
}
