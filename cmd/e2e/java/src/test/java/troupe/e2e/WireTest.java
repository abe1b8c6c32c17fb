package troupe.e2e;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static troupe.e2e.harness.Clients.unique;
import static troupe.e2e.harness.Messages.bodies;
import static troupe.e2e.harness.Messages.message;
import static troupe.e2e.harness.Messages.queue;
import static troupe.e2e.harness.Messages.tagged;
import static troupe.e2e.harness.Wait.eventually;

import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.remoting.protocol.SerializeType;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import troupe.e2e.harness.Clients;
import troupe.e2e.harness.SharedServer;

@ExtendWith(SharedServer.class)
class WireTest {
    @ParameterizedTest
    @EnumSource(SerializeType.class)
    void eitherHeaderEncodingCarriesAnyText(SerializeType encoding, Clients mq) throws Exception {
        var queue = queue(mq.newTopic(1), 0);
        var tap = new Tap(encoding);
        var producer = mq.newProducer(tap, client -> {});
        String awkward = "naïve \"quoted\" back\\slash\ttab\nline <&> \u2028 🎭";
        var order = tagged(queue.getTopic(), "已付款🎭", "订单四十二");
        order.setKeys(List.of("订单-42", "ключ"));
        order.putUserProperty("备注", awkward);

        producer.send(tagged(queue.getTopic(), "已取消", "另一个"), queue);
        assertEquals(1, producer.send(order, queue).getQueueOffset());
        eventually(() -> assertEquals(2, mq.admin().maxOffset(queue)));
        var got = mq.newPullConsumer(unique("readers"), tap).pull(queue, "已付款🎭", 0, 1).getMsgFoundList();

        assertEquals(List.of("订单四十二"), bodies(got));
        assertEquals("已付款🎭", got.get(0).getTags());
        assertEquals("订单-42 ключ", got.get(0).getKeys());
        assertEquals(awkward, got.get(0).getUserProperty("备注"));
        assertEquals(Set.of(encoding), tap.answeredEncodings);
    }

    @Test
    void vipPortTakesSends(Clients mq) throws Exception {
        var queue = queue(mq.newTopic(1), 0);
        var tap = new Tap(SerializeType.JSON);
        var producer = mq.newProducer(tap, client -> client.setVipChannelEnabled(true));

        var sent = producer.send(message(queue.getTopic(), "by the side door"), queue);

        assertEquals(SendStatus.SEND_OK, sent.getSendStatus());
        assertEquals(Set.of(mq.server().vipAddr()), tap.sendAddrs);
        assertEquals(List.of("by the side door"), bodies(mq.read(queue, 1)));
    }

    /** Picks one client's header encoding, which is otherwise fixed for the JVM, and watches its traffic. */
    private static final class Tap implements RPCHook {
        private static final int SEND_MESSAGE_V2 = 310;
        private static final int ENCODING_BYTE = 4;

        final Set<SerializeType> answeredEncodings = ConcurrentHashMap.newKeySet();
        final Set<String> sendAddrs = ConcurrentHashMap.newKeySet();
        private final SerializeType encoding;

        Tap(SerializeType encoding) {
            this.encoding = encoding;
        }

        @Override
        public void doBeforeRequest(String addr, RemotingCommand request) {
            request.setSerializeTypeCurrentRPC(encoding);
            if (request.getCode() == SEND_MESSAGE_V2) {
                sendAddrs.add(addr);
            }
        }

        @Override
        public void doAfterResponse(String addr, RemotingCommand request, RemotingCommand reply) {
            // The request's, as framed: RocketMQ 5 answers both in JSON, and clients read either.
            answeredEncodings.add(SerializeType.valueOf(request.encode().get(ENCODING_BYTE)));
        }
    }
}
