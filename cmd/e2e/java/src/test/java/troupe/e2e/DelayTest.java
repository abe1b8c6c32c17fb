package troupe.e2e;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static troupe.e2e.harness.Clients.unique;
import static troupe.e2e.harness.Messages.bodies;
import static troupe.e2e.harness.Messages.body;
import static troupe.e2e.harness.Messages.deadLetters;
import static troupe.e2e.harness.Messages.numbered;
import static troupe.e2e.harness.Messages.queue;
import static troupe.e2e.harness.Messages.retries;
import static troupe.e2e.harness.Messages.withProperty;
import static troupe.e2e.harness.Wait.eventually;

import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.producer.SendStatus;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import troupe.e2e.harness.Attempts;
import troupe.e2e.harness.Clients;
import troupe.e2e.harness.ReplyCode;
import troupe.e2e.harness.SharedServer;
import troupe.e2e.harness.TroupeOnly;

/** The timer properties are set by name, so the 4.9 client sends them too. */
@ExtendWith(SharedServer.class)
class DelayTest {
    private static final long DAY_MS = 86_400_000;

    @ParameterizedTest
    @CsvSource({
        "DELAY, 1, 1000",
        "DELAY, 2, 2000",
        "DELAY, 99, 3000", // past the last level
        "TIMER_DELAY_SEC, 2, 2000",
        "TIMER_DELAY_MS, 1700, 1700"
    })
    void delayedMessageArrivesWholeAndNeverEarly(String property, int value, long delayMs, Clients mq) throws Exception {
        var queue = queue(mq.newTopic(3), 2);
        var order = withProperty(queue.getTopic(), "remind", property, value);
        order.setTags("unpaid");
        order.setKeys("order-42");
        order.putUserProperty("region", "eu");
        mq.fill(queue, List.of("now"));
        long dueMs = System.currentTimeMillis() + delayMs;

        var sent = mq.producer().send(order, queue);

        assertEquals(queue, sent.getMessageQueue());
        eventually(() -> assertEquals(2, mq.admin().maxOffset(queue)));
        assertNotBefore(dueMs, System.currentTimeMillis());
        var got = mq.reader().pull(queue, "unpaid", 1, 1).getMsgFoundList().get(0);
        assertNotBefore(dueMs, got.getStoreTimestamp());
        assertEquals(
                List.of(queue.getTopic(), "remind", "order-42", "eu", sent.getMsgId(), 0),
                List.of(got.getTopic(), body(got), got.getKeys(), got.getProperty("region"), got.getMsgId(),
                        got.getReconsumeTimes()));
    }

    @Test
    void messagesOfOneLevelKeepTheirOrder(Clients mq) throws Exception {
        var queue = queue(mq.newTopic(1), 0);
        var sent = numbered("order", 50);

        for (String body : sent) {
            mq.producer().send(withProperty(queue.getTopic(), body, "DELAY", 1), queue);
        }

        assertEquals(sent, bodies(mq.read(queue, 50)));
    }

    @Test
    void waitingConsumerGetsEachMessageAtItsTime(Clients mq) throws Exception {
        String topic = mq.newTopic(1);
        var attempts = new Attempts(message -> false);
        mq.join(unique("billing"), consumer -> attempts.listenConcurrently(consumer, topic)).awaitQueueOf(topic);
        long nowMs = System.currentTimeMillis();

        mq.producer().send(withProperty(topic, "tomorrow", "TIMER_DELIVER_MS", nowMs + DAY_MS));
        mq.producer().send(withProperty(topic, "yesterday", "TIMER_DELIVER_MS", nowMs - DAY_MS));
        attempts.await("yesterday/0");
        long dueMs = System.currentTimeMillis() + 1_500;
        mq.producer().send(withProperty(topic, "soon", "TIMER_DELIVER_MS", dueMs));

        attempts.await("yesterday/0", "soon/0");
        assertNotBefore(dueMs, attempts.all().get(1).atMs());
    }

    @Test
    void levelOverridesATimer(Clients mq) throws Exception {
        var queue = queue(mq.newTopic(1), 0);
        var order = withProperty(queue.getTopic(), "remind", "TIMER_DELAY_MS", DAY_MS);
        order.setDelayTimeLevel(1);

        mq.producer().send(order);

        assertEquals(List.of("remind"), bodies(mq.read(queue, 1)));
    }

    @Test
    void retryOfATimedMessageIsNotTimedAgain(Clients mq) throws Exception {
        var queue = queue(mq.newTopic(1), 0);
        String group = unique("billing");
        mq.producer().send(withProperty(queue.getTopic(), "remind", "TIMER_DELAY_SEC", 1));

        mq.sendBack(group, mq.read(queue, 1).get(0), 1);
        mq.sendBack(group, mq.read(retries(group), 1).get(0), -1);

        assertEquals(List.of("remind"), bodies(mq.read(deadLetters(group), 1)));
        assertEquals(1, mq.admin().maxOffset(queue));
    }

    @Test
    @TroupeOnly("RocketMQ rounds times to the second")
    void timersAreKeptToTheMillisecond(Clients mq) throws Exception {
        var queue = queue(mq.newTopic(1), 0);
        var due = numbered("order", 10);
        mq.fill(queue, List.of("now"));
        long firstMs = System.currentTimeMillis() + 5_000;

        for (int i = 9; i >= 0; i--) {
            mq.producer().send(withProperty(queue.getTopic(), due.get(i), "TIMER_DELIVER_MS", firstMs + i));
        }

        var got = mq.read(queue, 11).subList(1, 11);
        assertEquals(due, bodies(got));
        for (int i = 0; i < 10; i++) {
            assertNotBefore(firstMs + i, got.get(i).getStoreTimestamp());
        }
    }

    @Test
    @TroupeOnly("RocketMQ refuses more than three days")
    void timerMayBeAYearAhead(Clients mq) throws Exception {
        var queue = queue(mq.newTopic(1), 0);

        var sent = mq.producer().send(withProperty(queue.getTopic(), "renew", "TIMER_DELAY_MS", 365 * DAY_MS));
        mq.producer().send(withProperty(queue.getTopic(), "soon", "TIMER_DELAY_MS", 500));

        assertEquals(SendStatus.SEND_OK, sent.getSendStatus());
        assertEquals(List.of("soon"), bodies(mq.read(queue, 1)));
    }

    @Test
    void unreadableOrDistantTimeIsRefused(Clients mq) throws Exception {
        assertRefused(mq, Map.of(
                "TIMER_DELAY_SEC", "soon", "TIMER_DELAY_MS", 367 * DAY_MS, "TIMER_DELIVER_MS", Long.MAX_VALUE));
    }

    @Test
    @TroupeOnly("RocketMQ's sum wraps round, and it delivers at once")
    void overflowingDelayIsRefused(Clients mq) throws Exception {
        assertRefused(mq, Map.of("TIMER_DELAY_SEC", Long.MAX_VALUE, "TIMER_DELAY_MS", Long.MAX_VALUE));
    }

    private static void assertRefused(Clients mq, Map<String, ?> timers) throws Exception {
        var queue = queue(mq.newTopic(1), 0);
        timers.forEach((property, value) -> {
            var order = withProperty(queue.getTopic(), "never", property, value);
            var refusal = assertThrows(MQBrokerException.class, () -> mq.producer().send(order, queue), property);
            assertEquals(ReplyCode.MESSAGE_ILLEGAL, refusal.getResponseCode(), property);
        });
        assertEquals(0, mq.fill(queue, List.of("now")).get(0).getQueueOffset());
    }

    private static void assertNotBefore(long dueMs, long atMs) {
        assertTrue(atMs >= dueMs, (dueMs - atMs) + " ms early");
    }
}
