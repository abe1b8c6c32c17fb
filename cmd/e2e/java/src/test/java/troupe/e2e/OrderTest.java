package troupe.e2e;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static troupe.e2e.harness.Clients.unique;
import static troupe.e2e.harness.Messages.body;
import static troupe.e2e.harness.Messages.deadLetters;
import static troupe.e2e.harness.Messages.message;
import static troupe.e2e.harness.Messages.numbered;
import static troupe.e2e.harness.Messages.queue;
import static troupe.e2e.harness.Messages.retries;
import static troupe.e2e.harness.Wait.eventually;

import java.util.List;
import java.util.Set;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.rocketmq.client.producer.selector.SelectMessageQueueByHash;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import troupe.e2e.harness.Attempts;
import troupe.e2e.harness.Clients;
import troupe.e2e.harness.SharedServer;

@ExtendWith(SharedServer.class)
class OrderTest {
    @Test
    void lockHasOneOwnerPerGroupAndQueue(Clients mq) throws Exception {
        String topic = mq.newTopic(2);
        String group = unique("billing");
        var first = queue(topic, 0);
        var second = queue(topic, 1);

        assertEquals(Set.of(first), mq.lock(group, "ann", first));
        assertEquals(Set.of(second), mq.lock(group, "bob", first, second));
        assertEquals(Set.of(first), mq.lock(group, "ann", first, second));
        assertEquals(Set.of(first, second), mq.lock(unique("shipping"), "cy", first, second));
    }

    @Test
    void onlyTheOwnerUnlocks(Clients mq) throws Exception {
        var queue = queue(mq.newTopic(1), 0);
        String group = unique("billing");
        mq.lock(group, "ann", queue);

        mq.unlock(group, "bob", queue);
        assertEquals(Set.of(), mq.lock(group, "bob", queue));

        mq.unlock(group, "ann", queue);
        assertEquals(Set.of(queue), mq.lock(group, "bob", queue));
    }

    @Test
    void eachKeyIsConsumedInOrder(Clients mq) throws Exception {
        String topic = mq.newTopic(4);
        var keys = List.of("a", "b", "c", "d", "e");
        for (int step = 0; step < 20; step++) {
            for (String key : keys) {
                mq.producer().send(message(topic, numbered(key, 20).get(step)), new SelectMessageQueueByHash(), key);
            }
        }
        var attempts = new Attempts(message -> false);

        mq.join(unique("billing"), consumer -> attempts.listenInOrder(consumer, topic));

        eventually(() -> assertEquals(100, attempts.all().size()));
        var got = attempts.all().stream().map(attempt -> body(attempt.message())).toList();
        for (String key : keys) {
            assertEquals(numbered(key, 20), got.stream().filter(body -> body.startsWith(key)).toList());
        }
    }

    @Test
    void failedMessageHoldsBackItsQueueAlone(Clients mq) throws Exception {
        String topic = mq.newTopic(2);
        String group = unique("billing");
        mq.fill(queue(topic, 0), List.of("created", "paid", "shipped"));
        var broken = new AtomicBoolean(true);
        var attempts = new Attempts(message -> body(message).equals("paid") && broken.get());
        mq.join(group, consumer -> attempts.listenInOrder(consumer, topic));

        eventually(() -> assertTrue(attempts.log().contains("paid/3")));
        mq.fill(queue(topic, 1), List.of("other"));
        eventually(() -> assertEquals(1, mq.committed(group, queue(topic, 1))));
        eventually(() -> assertEquals(1, mq.committed(group, queue(topic, 0))));
        assertFalse(attempts.log().contains("shipped/0"));

        broken.set(false);
        eventually(() -> assertEquals(3, mq.committed(group, queue(topic, 0))));
        assertEquals("shipped/0", attempts.log().get(attempts.log().size() - 1));
    }

    @Test
    void consumerThatGivesUpMakesADeadLetterAndGoesOn(Clients mq) throws Exception {
        String topic = mq.newTopic(1);
        String group = unique("billing");
        var attempts = new Attempts(message -> body(message).equals("poison"));
        mq.join(group, consumer -> {
            consumer.setMaxReconsumeTimes(2);
            attempts.listenInOrder(consumer, topic);
        });

        var sent = mq.fill(queue(topic, 0), List.of("poison", "next"));

        attempts.await("poison/0", "poison/1", "poison/2", "next/0");
        var dead = mq.read(deadLetters(group), 1).get(0);
        assertEquals(
                List.of("poison", topic, sent.get(0).getMsgId()),
                List.of(body(dead), dead.getProperty("RETRY_TOPIC"), dead.getMsgId()));
        assertEquals(0, mq.admin().maxOffset(retries(group)));
    }

    @Test
    void consumerWaitsForALockedQueue(Clients mq) throws Exception {
        String topic = mq.newTopic(2);
        String group = unique("billing");
        mq.spread(topic, 2, List.of("locked", "free"));
        mq.lock(group, "ann", queue(topic, 0));
        var attempts = new Attempts(message -> false);

        var member = mq.join(group, consumer -> attempts.listenInOrder(consumer, topic));
        attempts.await("free/0");
        assertEquals(Set.of(1), member.queueIds(topic));

        mq.unlock(group, "ann", queue(topic, 0));
        member.rebalance();
        attempts.await("free/0", "locked/0");
    }

    @Test
    void leavingHandsTheQueueOverWithNothingRepeated(Clients mq) throws Exception {
        var queue = queue(mq.newTopic(1), 0);
        String group = unique("billing");
        var attempts = new Attempts(message -> false);
        mq.fill(queue, List.of("created", "paid"));
        var first = mq.join(group, consumer -> attempts.listenInOrder(consumer, queue.getTopic()));
        eventually(() -> assertEquals(2, mq.committed(group, queue)));
        assertEquals(Set.of(), mq.lock(group, "ann", queue));

        first.leave();
        mq.fill(queue, List.of("shipped"));
        mq.join(group, consumer -> attempts.listenInOrder(consumer, queue.getTopic()));

        attempts.await("created/0", "paid/0", "shipped/0");
    }
}
