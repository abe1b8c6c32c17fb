package troupe.e2e;

import static org.apache.rocketmq.client.producer.LocalTransactionState.COMMIT_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.ROLLBACK_MESSAGE;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static troupe.e2e.harness.Clients.unique;
import static troupe.e2e.harness.Messages.bodies;
import static troupe.e2e.harness.Messages.body;
import static troupe.e2e.harness.Messages.message;
import static troupe.e2e.harness.Messages.numbered;
import static troupe.e2e.harness.Messages.queue;
import static troupe.e2e.harness.Messages.withProperty;
import static troupe.e2e.harness.Wait.eventually;

import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.SendResult;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import troupe.e2e.harness.ClientLine;
import troupe.e2e.harness.Clients;
import troupe.e2e.harness.ReplyCode;
import troupe.e2e.harness.RequestCode;
import troupe.e2e.harness.SharedServer;
import troupe.e2e.harness.Transactor;
import troupe.e2e.harness.Wait;

/** Unique ids never go to viewMessage, which would read an address out of them and dial it. */
@ExtendWith(SharedServer.class)
class LookupTest {
    @Test
    void keyFindsEveryMessageThatHasItInThatTopic(Clients mq) throws Exception {
        String topic = mq.newTopic(4);
        send(mq, topic, "created", "order-1", "客户-7");
        send(mq, topic, "other", "order-10", "客户-7");
        send(mq, mq.newTopic(1), "elsewhere", "order-1");
        send(mq, topic, "paid", "order-1");

        eventually(() -> assertEquals(List.of("created", "paid"), find(mq, topic, "order-1", 0, Long.MAX_VALUE)));
        assertEquals(List.of("created", "other"), find(mq, topic, "客户-7", 0, Long.MAX_VALUE));
        assertThrows(MQClientException.class, () -> find(mq, topic, "order", 0, Long.MAX_VALUE));
    }

    @Test
    void limitKeepsTheNewest(Clients mq) throws Exception {
        String topic = mq.newTopic(1);
        var sent = numbered("step", 10);
        for (String body : sent) {
            send(mq, topic, body, "order-1");
        }
        eventually(() -> assertEquals(sent, find(mq, topic, "order-1", 0, Long.MAX_VALUE)));

        var found = mq.admin().queryMessage(topic, "order-1", 3, 0, Long.MAX_VALUE).getMessageList();

        assertEquals(Set.copyOf(sent.subList(7, 10)), Set.copyOf(bodies(found)));
    }

    @Test
    void timeRangeNarrowsAKey(Clients mq) throws Exception {
        String topic = mq.newTopic(1);
        send(mq, topic, "early", "order-1");
        long betweenMs = System.currentTimeMillis() + 1;
        Wait.untilClockReads(betweenMs + 1_001); // RocketMQ's index keeps whole seconds
        send(mq, topic, "late", "order-1");

        eventually(() -> assertEquals(List.of("late"), find(mq, topic, "order-1", betweenMs, Long.MAX_VALUE)));
        assertEquals(List.of("early"), find(mq, topic, "order-1", 0, betweenMs));
    }

    @Test
    void uniqueIdFindsTheMessageAlsoInABatch(Clients mq) throws Exception {
        String topic = mq.newTopic(1);
        String single = send(mq, topic, "single").getMsgId();
        String[] batch = mq.producer().send(List.of(message(topic, "first"), message(topic, "second"))).getMsgId().split(",");

        Map.of(single, "single", batch[0], "first", batch[1], "second").forEach((id, body) ->
                eventually(() -> assertEquals(List.of(body), bodies(ClientLine.findByUniqueId(mq.admin(), topic, id)))));
    }

    @Test
    void offsetIdFindsTheMessage(Clients mq) throws Exception {
        var queue = queue(mq.newTopic(2), 1);
        var sent = mq.fill(queue, List.of("created", "paid", "shipped")).get(1);

        var got = mq.admin().viewMessage(queue.getTopic(), sent.getOffsetMsgId());

        assertEquals(
                List.of("paid", queue.getTopic(), 1, 1L, sent.getMsgId()),
                List.of(body(got), got.getTopic(), got.getQueueId(), got.getQueueOffset(), got.getMsgId()));
    }

    @Test
    void offsetPastTheLogFindsNothing(Clients mq) throws Exception {
        var reply = mq.request(RequestCode.VIEW_MESSAGE, Map.of("topic", mq.newTopic(1), "offset", Long.MAX_VALUE / 2));

        assertEquals(ReplyCode.SYSTEM_ERROR, reply.getCode());
    }

    @Test
    void delayedAndTransactionalMessagesAreFoundOnceDelivered(Clients mq) throws Exception {
        String topic = mq.newTopic(1);
        var shop = new Transactor(mq, unique("shop"));
        var delayed = withProperty(topic, "delayed", "KEYS", "order-1");
        delayed.setDelayTimeLevel(1);

        shop.send(withProperty(topic, "cancelled", "KEYS", "order-1"), ROLLBACK_MESSAGE);
        shop.send(withProperty(topic, "paid", "KEYS", "order-1"), COMMIT_MESSAGE);
        mq.producer().send(delayed);

        eventually(() -> assertEquals(List.of("delayed", "paid"), find(mq, topic, "order-1", 0, Long.MAX_VALUE)));
    }

    private static SendResult send(Clients mq, String topic, String body, String... keys) throws Exception {
        var message = message(topic, body);
        message.setKeys(List.of(keys));
        return mq.producer().send(message);
    }

    private static List<String> find(Clients mq, String topic, String key, long fromMs, long toMs) throws Exception {
        return bodies(mq.admin().queryMessage(topic, key, 32, fromMs, toMs).getMessageList()).stream().sorted().toList();
    }
}
