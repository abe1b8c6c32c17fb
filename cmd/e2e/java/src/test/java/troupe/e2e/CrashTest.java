package troupe.e2e;

import static java.util.concurrent.TimeUnit.SECONDS;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static troupe.e2e.harness.Clients.READ_WRITE;
import static troupe.e2e.harness.Clients.unique;
import static troupe.e2e.harness.Messages.body;
import static troupe.e2e.harness.Messages.message;
import static troupe.e2e.harness.Messages.numbered;
import static troupe.e2e.harness.Messages.queue;
import static troupe.e2e.harness.Wait.eventually;

import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.stream.IntStream;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import troupe.e2e.harness.Clients;
import troupe.e2e.harness.Server;
import troupe.e2e.harness.TroupeOnly;
import troupe.e2e.harness.Wait;

class CrashTest {
    private static final int QUEUES = 4;

    private record Place(int queueId, long offset) {}

    @ParameterizedTest
    @ValueSource(strings = {"ASYNC_FLUSH", "SYNC_FLUSH"})
    @TroupeOnly("RocketMQ makes no such promise for ASYNC_FLUSH")
    void acknowledgedMessagesKeepTheirOffsetsThroughKills(String flushDiskType) throws Exception {
        try (var server = Server.start(Map.of("flushDiskType", flushDiskType))) {
            String topic;
            try (var mq = new Clients(server)) {
                topic = mq.newTopic(QUEUES);
            }
            var acknowledged = new ConcurrentHashMap<Place, String>();
            for (int round = 0; round < 2; round++) {
                killUnderLoad(server, topic, acknowledged);
                server.restart();
                assertStored(server, topic, acknowledged);
            }
        }
    }

    @Test
    @TroupeOnly("RocketMQ saves offsets every 5 s")
    void offsetCommittedShortlyBeforeAKillSurvives() throws Exception {
        try (var server = Server.start(Map.of())) {
            var queue = queue("orders", 0);
            var sent = numbered("order", 10);
            try (var mq = new Clients(server)) {
                mq.putTopic("orders", 1, 1, READ_WRITE);
                mq.fill(queue, sent);
                mq.commit("billing", queue, 7);
            }

            Wait.untilClockReads(System.currentTimeMillis() + 1_500); // the promise covers commits this old
            server.kill();
            server.restart();

            try (var mq = new Clients(server)) {
                assertEquals(7, mq.committed("billing", queue));
                mq.join("billing", "orders", "*").awaitExactly(sent.subList(7, 10));
            }
        }
    }

    /** Sends to every queue at once, and kills the server while the sends go on. */
    private static void killUnderLoad(Server server, String topic, Map<Place, String> acknowledged) throws Exception {
        int enough = acknowledged.size() + 400;
        var killed = new AtomicBoolean();
        var threads = Executors.newFixedThreadPool(QUEUES);
        try (var mq = new Clients(server)) {
            var producer = mq.newProducer(null, client -> client.setSendMsgTimeout(5_000));
            var senders = IntStream.range(0, QUEUES)
                    .mapToObj(id -> threads.submit(() -> sendUntil(killed, producer, queue(topic, id), acknowledged)))
                    .toList();
            eventually(() -> assertTrue(acknowledged.size() >= enough || senders.stream().anyMatch(Future::isDone)));
            killed.set(true);
            server.kill();
            for (var sender : senders) {
                sender.get(30, SECONDS);
            }
        } finally {
            threads.shutdownNow();
        }
    }

    /** Sends until a send fails, which is an error unless the server has been killed. */
    private static Void sendUntil(
            AtomicBoolean killed, DefaultMQProducer producer, MessageQueue queue, Map<Place, String> acknowledged)
            throws Exception {
        while (true) {
            String body = unique("order");
            SendResult sent;
            try {
                sent = producer.send(message(queue.getTopic(), body), queue);
            } catch (Exception e) {
                if (killed.get()) {
                    return null;
                }
                throw e;
            }
            assertEquals(SendStatus.SEND_OK, sent.getSendStatus());
            var place = new Place(queue.getQueueId(), sent.getQueueOffset());
            assertNull(acknowledged.put(place, body), place + " was given out twice");
        }
    }

    private static void assertStored(Server server, String topic, Map<Place, String> acknowledged) throws Exception {
        var stored = new HashMap<Place, String>();
        try (var mq = new Clients(server)) {
            eventually(() -> assertEquals(QUEUES, mq.reader().fetchSubscribeMessageQueues(topic).size()));
            for (int queueId = 0; queueId < QUEUES; queueId++) {
                var queue = queue(topic, queueId);
                for (var got : mq.read(queue, mq.admin().maxOffset(queue))) {
                    stored.put(new Place(got.getQueueId(), got.getQueueOffset()), body(got));
                }
            }
        }
        acknowledged.forEach((place, body) -> assertEquals(body, stored.get(place), place::toString));
    }
}
