package troupe.e2e;

import static org.apache.rocketmq.client.producer.LocalTransactionState.COMMIT_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.ROLLBACK_MESSAGE;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static troupe.e2e.harness.Clients.READ_WRITE;
import static troupe.e2e.harness.Messages.bodies;
import static troupe.e2e.harness.Messages.body;
import static troupe.e2e.harness.Messages.numbered;
import static troupe.e2e.harness.Messages.queue;
import static troupe.e2e.harness.Messages.retries;
import static troupe.e2e.harness.Messages.withProperty;
import static troupe.e2e.harness.Wait.eventually;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.Test;
import troupe.e2e.harness.Clients;
import troupe.e2e.harness.ReplyCode;
import troupe.e2e.harness.Server;
import troupe.e2e.harness.Transactor;
import troupe.e2e.harness.TroupeOnly;

/** What the broker has promised to do later, and kill -9. */
@SuppressWarnings("deprecation") // DefaultMQPullConsumer
class PendingCrashTest {
    private static final MessageQueue ORDERS = queue("orders", 0);
    private static final Map<String, String> SETTINGS = Map.of(
            "messageDelayLevel", "1s 5s",
            "transactionTimeOut", "1000",
            "transactionCheckInterval", "500",
            "transactionCheckMax", "1000");

    @Test
    void timersRetriesAndOpenTransactionsOutliveAKill() throws Exception {
        try (var server = Server.start(SETTINGS)) {
            long dueMs;
            try (var mq = new Clients(server)) {
                mq.putTopic("orders", 1, 1, READ_WRITE);
                mq.fill(ORDERS, List.of("failed"));
                var failed = mq.read(ORDERS, 1).get(0);
                new Transactor(mq, "shop").prepare("orders", "open");
                dueMs = System.currentTimeMillis() + 5_000;
                mq.sendBack("billing", failed, 2);
                mq.producer().send(withProperty("orders", "level", "DELAY", 2));
                mq.producer().send(withProperty("orders", "timer", "TIMER_DELIVER_MS", dueMs));
                mq.producer().send(withProperty("orders", "tomorrow", "TIMER_DELAY_SEC", 86_400));
                server.kill();
            }

            server.restart();

            try (var mq = new Clients(server)) {
                new Transactor(mq, "shop").answer("open", COMMIT_MESSAGE).online("orders");
                // RocketMQ may deliver some twice.
                eventually(() -> assertEquals(Set.of("failed", "level", "open", "timer"), Set.copyOf(bodies(stored(mq, ORDERS)))));
                eventually(() -> assertEquals(Set.of("failed"), Set.copyOf(bodies(stored(mq, retries("billing"))))));
                var delayed = new ArrayList<>(stored(mq, ORDERS));
                delayed.removeIf(message -> Set.of("failed", "open").contains(body(message)));
                delayed.addAll(stored(mq, retries("billing")));
                delayed.forEach(message -> assertTrue(message.getStoreTimestamp() >= dueMs, body(message) + " came early"));
            }
        }
    }

    @Test
    @TroupeOnly("RocketMQ saves its progress through the timers now and then, and repeats what came after")
    void eachTimerIsDeliveredOnceThroughKills() throws Exception {
        var sent = numbered("order", 300);
        try (var server = Server.start(SETTINGS); var mq = new Clients(server)) {
            mq.putTopic("orders", 1, 1, READ_WRITE);
            for (int i = 0; i < sent.size(); i++) {
                mq.producer().send(i % 10 == 0
                        ? withProperty("orders", sent.get(i), "DELAY", 1)
                        : withProperty("orders", sent.get(i), "TIMER_DELAY_MS", 1_000 + 15 * i));
            }

            for (int delivered : List.of(50, 150, 300)) {
                eventually(() -> assertTrue(mq.admin().maxOffset(ORDERS) >= delivered));
                server.kill();
                server.restart();
            }

            try (var after = new Clients(server)) {
                after.read(ORDERS, 300);
                after.producer().send(withProperty("orders", "last", "DELAY", 1));
                var got = bodies(after.read(ORDERS, 301));
                assertEquals("last", got.get(300));
                assertEquals(sent, got.subList(0, 300).stream().sorted().toList());
            }
        }
    }

    @Test
    @TroupeOnly("RocketMQ delivers the message at every commit, even after a rollback")
    void decisionsStandThroughAKill() throws Exception {
        try (var server = Server.start(SETTINGS)) {
            var halves = new ArrayList<SendResult>();
            try (var mq = new Clients(server)) {
                mq.putTopic("orders", 1, 1, READ_WRITE);
                var shop = new Transactor(mq, "shop");
                for (String body : List.of("paid", "cancelled", "open")) {
                    halves.add(shop.prepare("orders", body));
                }
                assertEquals(ReplyCode.SUCCESS, shop.end(halves.get(0), COMMIT_MESSAGE));
                assertEquals(ReplyCode.SUCCESS, shop.end(halves.get(1), ROLLBACK_MESSAGE));
                server.kill();
            }

            server.restart();

            try (var mq = new Clients(server)) {
                var shop = new Transactor(mq, "shop").online("orders");
                shop.awaitLaterChecks("orders");
                assertEquals(List.of(), shop.checks("paid"));
                assertEquals(List.of(), shop.checks("cancelled"));
                for (var half : halves) {
                    shop.end(half, COMMIT_MESSAGE);
                }
                assertEquals(List.of("paid", "open"), bodies(mq.read(ORDERS, 2)));
            }
        }
    }

    @Test
    @TroupeOnly("RocketMQ forgets its locks, so a second consumer can take a queue that the first still reads")
    void locksOutliveAKill() throws Exception {
        var released = queue("orders", 1);
        try (var server = Server.start(SETTINGS)) {
            try (var mq = new Clients(server)) {
                mq.putTopic("orders", 2, 2, READ_WRITE);
                mq.lock("billing", "ann", released);
                mq.unlock("billing", "ann", released);
                assertEquals(Set.of(ORDERS), mq.lock("billing", "ann", ORDERS));
                server.kill();
            }

            server.restart();

            try (var mq = new Clients(server)) {
                assertEquals(Set.of(released), mq.lock("billing", "bob", ORDERS, released));
                assertEquals(Set.of(ORDERS), mq.lock("billing", "ann", ORDERS, released));
            }
        }
    }

    private static List<MessageExt> stored(Clients mq, MessageQueue queue) throws Exception {
        var found = mq.reader().pull(queue, "*", 0, 32).getMsgFoundList();
        return found == null ? List.of() : found;
    }
}
