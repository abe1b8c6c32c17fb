package troupe.e2e;

import static org.apache.rocketmq.client.producer.LocalTransactionState.COMMIT_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.ROLLBACK_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.UNKNOW;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static troupe.e2e.harness.Clients.unique;
import static troupe.e2e.harness.Messages.bodies;
import static troupe.e2e.harness.Messages.body;
import static troupe.e2e.harness.Messages.deadLetters;
import static troupe.e2e.harness.Messages.message;
import static troupe.e2e.harness.Messages.queue;
import static troupe.e2e.harness.Messages.retries;
import static troupe.e2e.harness.Messages.tagged;
import static troupe.e2e.harness.Messages.withProperty;
import static troupe.e2e.harness.Wait.eventually;

import java.util.List;
import org.apache.rocketmq.common.sysflag.MessageSysFlag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import troupe.e2e.harness.Clients;
import troupe.e2e.harness.ReplyCode;
import troupe.e2e.harness.SharedServer;
import troupe.e2e.harness.Transactor;
import troupe.e2e.harness.TroupeOnly;

@ExtendWith(SharedServer.class)
class TransactionTest {
    private static final String IMMUNITY = "CHECK_IMMUNITY_TIME_IN_SECONDS";

    @Test
    void commitDeliversTheMessageAsItWasSent(Clients mq) throws Exception {
        var queue = queue(mq.newTopic(1), 0);
        var order = tagged(queue.getTopic(), "paid", "long enough to be compressed ".repeat(500));
        order.setKeys("order-42");
        order.putUserProperty("region", "eu");

        var sent = new Transactor(mq, unique("shop")).send(order, COMMIT_MESSAGE);

        var got = mq.read(queue, 1).get(0);
        assertEquals(
                List.of(queue.getTopic(), body(order), "paid", "order-42", "eu", sent.getMsgId()),
                List.of(got.getTopic(), body(got), got.getTags(), got.getKeys(), got.getProperty("region"), got.getMsgId()));
        assertEquals(sent.getMsgId(), got.getTransactionId());
        assertEquals(MessageSysFlag.TRANSACTION_COMMIT_TYPE, MessageSysFlag.getTransactionValue(got.getSysFlag()));
    }

    @Test
    void onlyTheCommittedIsDeliveredAndOnlyTheUndecidedIsChecked(Clients mq) throws Exception {
        String topic = mq.newTopic(1);
        var shop = new Transactor(mq, unique("shop")).online(topic);

        // Time enough that no check overtakes a decision on a busy machine.
        shop.send(withProperty(topic, "cancelled", IMMUNITY, 10), ROLLBACK_MESSAGE);
        shop.send(withProperty(topic, "paid", IMMUNITY, 10), COMMIT_MESSAGE);
        shop.send(withProperty(topic, "open", IMMUNITY, 10), UNKNOW);

        eventually(() -> assertTrue(shop.checks("open").size() >= 2));
        assertEquals(List.of(), shop.checks("cancelled"));
        assertEquals(List.of(), shop.checks("paid"));
        assertEquals(List.of("paid"), bodies(mq.read(queue(topic, 0), 1)));
    }

    @Test
    void checksGoOnUntilOneDecides(Clients mq) throws Exception {
        String topic = mq.newTopic(1);
        var shop = new Transactor(mq, unique("shop")).online(topic)
                .answer("cancelled", ROLLBACK_MESSAGE, ROLLBACK_MESSAGE, ROLLBACK_MESSAGE) // RocketMQ forgets a late answer
                .answer("paid", UNKNOW, COMMIT_MESSAGE);
        shop.send(message(topic, "cancelled"), UNKNOW);
        long beforeMs = System.currentTimeMillis();

        var sent = shop.send(withProperty(topic, "paid", "region", "eu"), UNKNOW);

        assertEquals(List.of("paid"), bodies(mq.read(queue(topic, 0), 1)));
        var check = shop.checks("paid").get(0);
        assertTrue(check.atMs() >= beforeMs + SharedServer.TRANSACTION_TIMEOUT_MS, "checked too soon");
        assertEquals(
                List.of(topic, "eu", sent.getMsgId()),
                List.of(check.message().getTopic(), check.message().getProperty("region"), check.message().getTransactionId()));
        assertEquals(
                List.of("1", "2"),
                shop.checks("paid").stream().limit(2).map(c -> c.message().getProperty("TRANSACTION_CHECK_TIMES")).toList());
        shop.awaitLaterChecks(topic);
        assertEquals(1, mq.admin().maxOffset(queue(topic, 0)));
        assertTrue(shop.checks("cancelled").size() < SharedServer.TRANSACTION_CHECK_MAX, "the rollback was not heeded");
    }

    @Test
    void anotherProducerOfTheGroupIsAskedWhenTheSenderHasGone(Clients mq) throws Exception {
        String topic = mq.newTopic(1);
        String group = unique("shop");
        var stranger = new Transactor(mq, unique("bank")).online(topic);
        new Transactor(mq, group).online(topic).answer("paid", COMMIT_MESSAGE);
        var sender = new Transactor(mq, group);

        sender.prepare(topic, "paid");
        sender.leave();

        assertEquals(List.of("paid"), bodies(mq.read(queue(topic, 0), 1)));
        assertEquals(List.of(), stranger.checks("paid"));
    }

    @Test
    void messageMayPutOffItsFirstCheck(Clients mq) throws Exception {
        String topic = mq.newTopic(1);
        var shop = new Transactor(mq, unique("shop")).online(topic);
        long beforeMs = System.currentTimeMillis();

        shop.send(withProperty(topic, "slow", IMMUNITY, 5), UNKNOW);

        eventually(() -> assertFalse(shop.checks("slow").isEmpty()));
        assertTrue(shop.checks("slow").get(0).atMs() >= beforeMs + 5_000, "checked too soon");
    }

    @Test
    void brokerGivesUpAfterTheLastCheck(Clients mq) throws Exception {
        String topic = mq.newTopic(1);
        var shop = new Transactor(mq, unique("shop")).online(topic);

        shop.send(message(topic, "open"), UNKNOW);

        eventually(() -> assertEquals(SharedServer.TRANSACTION_CHECK_MAX, shop.checks("open").size()));
        shop.awaitLaterChecks(topic);
        assertEquals(SharedServer.TRANSACTION_CHECK_MAX, shop.checks("open").size());
        assertEquals(0, mq.admin().maxOffset(queue(topic, 0)));
    }

    @Test
    void anotherGroupCannotDecide(Clients mq) throws Exception {
        String topic = mq.newTopic(1);
        var shop = new Transactor(mq, unique("shop"));
        var half = shop.prepare(topic, "paid");

        assertEquals(ReplyCode.SYSTEM_ERROR, new Transactor(mq, unique("bank")).end(half, COMMIT_MESSAGE));
        assertEquals(0, mq.fill(queue(topic, 0), List.of("plain")).get(0).getQueueOffset());

        assertEquals(ReplyCode.SUCCESS, shop.end(half, COMMIT_MESSAGE));
        assertEquals(List.of("plain", "paid"), bodies(mq.read(queue(topic, 0), 2)));
    }

    @Test
    void committedMessageCanBeRetried(Clients mq) throws Exception {
        var queue = queue(mq.newTopic(1), 0);
        String group = unique("billing");
        new Transactor(mq, unique("shop")).send(message(queue.getTopic(), "paid"), COMMIT_MESSAGE);

        mq.sendBack(group, mq.read(queue, 1).get(0), 1);
        mq.sendBack(group, mq.read(retries(group), 1).get(0), -1);

        assertEquals(List.of("paid"), bodies(mq.read(deadLetters(group), 1)));
    }

    @Test
    @TroupeOnly("RocketMQ delivers the message at every commit, even after a rollback")
    void firstDecisionStands(Clients mq) throws Exception {
        String topic = mq.newTopic(1);
        var shop = new Transactor(mq, unique("shop"));
        var paid = shop.prepare(topic, "paid");
        var cancelled = shop.prepare(topic, "cancelled");
        shop.end(paid, COMMIT_MESSAGE);
        shop.end(cancelled, ROLLBACK_MESSAGE);

        shop.end(paid, COMMIT_MESSAGE);
        shop.end(paid, ROLLBACK_MESSAGE);
        shop.end(cancelled, COMMIT_MESSAGE);

        shop.end(shop.prepare(topic, "last"), COMMIT_MESSAGE);
        assertEquals(List.of("paid", "last"), bodies(mq.read(queue(topic, 0), 2)));
    }
}
