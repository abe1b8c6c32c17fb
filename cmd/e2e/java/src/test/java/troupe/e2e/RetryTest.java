package troupe.e2e;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static troupe.e2e.harness.Clients.unique;
import static troupe.e2e.harness.Messages.bodies;
import static troupe.e2e.harness.Messages.body;
import static troupe.e2e.harness.Messages.deadLetters;
import static troupe.e2e.harness.Messages.queue;
import static troupe.e2e.harness.Messages.retries;
import static troupe.e2e.harness.Messages.tagged;
import static troupe.e2e.harness.Messages.withProperty;
import static troupe.e2e.harness.Wait.eventually;

import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import troupe.e2e.harness.Attempts;
import troupe.e2e.harness.ClientLine;
import troupe.e2e.harness.Clients;
import troupe.e2e.harness.ReplyCode;
import troupe.e2e.harness.RequestCode;
import troupe.e2e.harness.SharedServer;

@ExtendWith(SharedServer.class)
class RetryTest {
    @Test
    void failedMessageComesBackAsItWasSent(Clients mq) throws Exception {
        String topic = mq.newTopic(1);
        String group = unique("billing");
        var order = tagged(topic, "paid", "long enough to be compressed ".repeat(500));
        order.setKeys("order-42");
        order.setFlag(7);
        order.putUserProperty("region", "eu");
        var sent = mq.producer().send(order);
        var attempts = new Attempts(message -> message.getReconsumeTimes() < 2);

        join(mq, group, consumer -> attempts.listenConcurrently(consumer, topic));

        eventually(() -> assertEquals(3, attempts.all().size()));
        var first = attempts.all().get(0).message();
        var last = attempts.all().get(2).message();
        assertEquals(2, last.getReconsumeTimes());
        assertEquals(
                List.of(topic, body(order), "paid", "order-42", 7, "eu", sent.getMsgId()),
                List.of(last.getTopic(), body(last), last.getTags(), last.getKeys(), last.getFlag(),
                        last.getProperty("region"), last.getMsgId()));
        assertEquals(sent.getOffsetMsgId(), last.getProperty("ORIGIN_MESSAGE_ID"));
        assertEquals(first.getBornTimestamp(), last.getBornTimestamp());
        assertEquals(first.getBornHost(), last.getBornHost());
        eventually(() -> assertEquals(2, mq.committed(group, retries(group))));
        assertEquals(1, mq.admin().maxOffset(queue(topic, 0)), "other groups must not see the retries");
    }

    @Test
    void retriesBackOffUntilTheClientsLimit(Clients mq) throws Exception {
        String topic = mq.newTopic(1);
        String group = unique("billing");
        var config = ClientLine.groupConfig(group);
        config.setRetryMaxTimes(1);
        mq.admin().createAndUpdateSubscriptionGroupConfig(mq.server().brokerAddr(), config);
        var sent = mq.fill(queue(topic, 0), List.of("poison")).get(0);
        var attempts = new Attempts(message -> true);

        join(mq, group, consumer -> {
            consumer.setMaxReconsumeTimes(3);
            attempts.listenConcurrently(consumer, topic);
        });

        var dead = mq.read(deadLetters(group), 1).get(0);
        attempts.await("poison/0", "poison/1", "poison/2", "poison/3");
        for (int retry = 1; retry <= 3; retry++) {
            long waitedMs = attempts.all().get(retry).atMs() - attempts.all().get(retry - 1).atMs();
            assertTrue(waitedMs >= retry * 1_000L, "retry " + retry + " came after " + waitedMs + " ms");
        }
        assertEquals(
                List.of("poison", 4, topic, sent.getMsgId(), sent.getOffsetMsgId()),
                List.of(body(dead), dead.getReconsumeTimes(), dead.getProperty("RETRY_TOPIC"), dead.getMsgId(),
                        dead.getProperty("ORIGIN_MESSAGE_ID")));
    }

    @Test
    void groupsLimitHoldsWhenTheClientGivesNone(Clients mq) throws Exception {
        String group = unique("billing");
        var config = ClientLine.groupConfig(group);
        config.setRetryMaxTimes(1);
        mq.admin().createAndUpdateSubscriptionGroupConfig(mq.server().brokerAddr(), config);

        mq.sendBack(group, stored(mq, "poison"), 1);
        mq.sendBack(group, mq.read(retries(group), 1).get(0), 1);

        assertEquals(List.of("poison"), bodies(mq.read(deadLetters(group), 1)));
    }

    @Test
    void consumerMayChooseTheDelayLevel(Clients mq) throws Exception {
        String group = unique("billing");
        var message = stored(mq, "later");
        long beforeMs = System.currentTimeMillis();

        mq.sendBack(group, message, 5);

        long waitedMs = mq.read(retries(group), 1).get(0).getStoreTimestamp() - beforeMs;
        assertTrue(waitedMs >= 3_000, "came after " + waitedMs + " ms");
    }

    @Test
    void negativeLevelMakesADeadLetterThatCanBeConsumed(Clients mq) throws Exception {
        String group = unique("billing");

        mq.sendBack(group, stored(mq, "poison"), -1);

        mq.read(deadLetters(group), 1);
        mq.join(unique("repairs"), deadLetters(group).getTopic(), "*").awaitExactly(List.of("poison"));
    }

    @Test
    void sendBackOfNoMessageIsRefused(Clients mq) throws Exception {
        var order = stored(mq, "order");

        for (long offset : List.of(order.getCommitLogOffset() + 1, Long.MAX_VALUE / 2)) {
            var reply = mq.request(RequestCode.SEND_BACK, Map.of(
                    "group", unique("billing"), "offset", offset, "delayLevel", 0, "originTopic", order.getTopic()));
            assertEquals(ReplyCode.SYSTEM_ERROR, reply.getCode(), reply.getRemark());
        }
    }

    /** This is what a client falls back on when its send-back fails. */
    @Test
    void plainSendToTheRetryTopicIsRetriedUpToTheLimitAndThenDead(Clients mq) throws Exception {
        String topic = mq.newTopic(1);
        String group = unique("billing");
        var attempts = new Attempts(message -> false);
        join(mq, group, consumer -> attempts.listenConcurrently(consumer, topic));
        long beforeMs = System.currentTimeMillis();

        for (int times : List.of(2, 3, 4)) {
            var retry = withProperty(retries(group).getTopic(), "order", "RETRY_TOPIC", topic);
            MessageAccessor.setReconsumeTime(retry, String.valueOf(times));
            MessageAccessor.setMaxReconsumeTimes(retry, "3");
            retry.setDelayTimeLevel(times - 1);
            mq.producer().send(retry, retries(group));
        }

        eventually(() -> assertEquals(List.of("order/2", "order/3"), attempts.log().stream().sorted().toList()));
        assertEquals(topic, attempts.all().get(0).message().getTopic());
        assertTrue(attempts.all().get(0).atMs() >= beforeMs + 1_000, "the retry was not delayed");
        assertEquals(4, mq.read(deadLetters(group), 1).get(0).getReconsumeTimes());
    }

    /** Joins, and waits until the member reads the retry topic, which it could otherwise take 20 s to notice. */
    private static void join(Clients mq, String group, Clients.Setup<DefaultMQPushConsumer> setup) throws Exception {
        mq.join(group, setup).awaitQueueOf(retries(group).getTopic());
    }

    private static MessageExt stored(Clients mq, String body) throws Exception {
        var queue = queue(mq.newTopic(1), 0);
        mq.fill(queue, List.of(body));
        return mq.read(queue, 1).get(0);
    }
}
