package remoting

import (
	"testing"

	m "github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/internal/remoting/translate"
)

// Java 4.9 would go to the queue's end on any of these, and stay there once the cause is mended.
func TestJava4HearsOfNoOffsetOnlyIfThereIsNone(t *testing.T) {
	g := newRig(t, translate.BrokerCodes)
	c := g.dial()
	question := frame{Code: 14, Language: "JAVA", Version: 409, Fields: queueFields}
	for _, code := range []m.Error_Code{m.Error_NO_GROUP, m.Error_NO_PERMISSION, m.Error_BAD_REQUEST} {
		c.send(question)
		g.answer(g.next(), m.Errorf(code, "not now"))
		c.barrier()
	}
	c.send(question)
	g.answer(g.next(), m.Errorf(m.Error_NOT_FOUND, "none"))
	c.expect(0, 22)
}
