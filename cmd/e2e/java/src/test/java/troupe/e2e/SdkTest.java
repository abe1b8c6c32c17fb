package troupe.e2e;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static troupe.e2e.harness.Clients.unique;
import static troupe.e2e.harness.Messages.body;
import static troupe.e2e.harness.Messages.message;
import static troupe.e2e.harness.Messages.numbered;
import static troupe.e2e.harness.Messages.queue;
import static troupe.e2e.harness.Messages.tagged;
import static troupe.e2e.harness.Wait.eventually;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.stream.IntStream;
import org.apache.rocketmq.client.consumer.AllocateMessageQueueStrategy;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragelyByCircle;
import org.apache.rocketmq.client.producer.selector.SelectMessageQueueByHash;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.sysflag.MessageSysFlag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import troupe.e2e.harness.ClientLine;
import troupe.e2e.harness.Clients;
import troupe.e2e.harness.Sdk;
import troupe.e2e.harness.SharedServer;
import troupe.e2e.harness.TroupeOnly;

@ExtendWith(SharedServer.class)
@TroupeOnly("RocketMQ does not serve the Go SDK")
class SdkTest {
    private static final String LONG_BODY = String.join(" ", numbered("order", 10_000));

    @Test
    void tagKeysAndPropertiesReachJava(Clients mq) throws Exception {
        String topic = mq.newTopic(1);

        var printed = Sdk.troupe(mq.server(), "send", topic, "--tag=paid", "--key=a", "--key=b", "--property=region=eu")
                .finish("订单 42");

        var got = mq.read(queue(topic, 0), 1).get(0);
        assertEquals(
                List.of("订单 42", "paid", "a b", "eu"),
                List.of(body(got), got.getTags(), got.getKeys(), got.getUserProperty("region")));
        assertTrue(printed.get(0).contains(got.getMsgId()), printed + " lacks " + got.getMsgId());
    }

    @Test
    void tagKeysAndPropertiesReachTheSdk(Clients mq) throws Exception {
        String topic = mq.newTopic(1);
        var message = tagged(topic, "paid", "订单 42");
        message.setKeys(List.of("a", "b"));
        message.putUserProperty("region", "eu");
        String id = mq.producer().send(message).getMsgId();

        String json = Sdk.troupe(mq.server(), "consume", topic, "--count=1", "--json").finish("").get(0);

        for (String part : List.of(
                "'id':'" + id + "'", "'tag':'paid'", "'keys':['a','b']", "'properties':{'region':'eu'}", "'body':'订单 42'")) {
            assertTrue(json.contains(part.replace('\'', '"')), json + " lacks " + part);
        }
    }

    @ParameterizedTest
    @EnumSource
    void compressedBodiesCrossBothWays(CompressionType type, Clients mq) throws Exception {
        String topic = mq.newTopic(1);

        Sdk.peer(mq.server(), topic, "send", type.name(), LONG_BODY).finish("");
        mq.newProducer(null, producer -> ClientLine.compress(producer, type)).send(message(topic, LONG_BODY));

        for (MessageExt got : mq.read(queue(topic, 0), 2)) {
            assertEquals(LONG_BODY, body(got));
            assertEquals(type, MessageSysFlag.getCompressionType(got.getSysFlag()));
            assertTrue(got.getStoreSize() < LONG_BODY.length() * 3 / 4, "stored in " + got.getStoreSize() + " bytes");
        }
        assertEquals(List.of(LONG_BODY, LONG_BODY), Sdk.troupe(mq.server(), "consume", topic, "--count=2").finish(""));
    }

    @Test
    void orderKeyPicksTheQueueThatJavaDoes(Clients mq) throws Exception {
        String topic = mq.newTopic(7);
        // The hashes are positive, negative and Integer.MIN_VALUE.
        var keys = new ArrayList<>(List.of("a", "42", "order-42", "customer-1234567", "polygenelubricants"));
        if ("UTF-8".equals(System.getProperty("sun.jnu.encoding"))) { // otherwise Java mangles a child's arguments
            keys.addAll(List.of("订单", "📦"));
        }

        for (String key : keys) {
            var queue = mq.producer().send(message(topic, key), new SelectMessageQueueByHash(), key).getMessageQueue();
            String receipt = Sdk.troupe(mq.server(), "send", topic, "body", "--order-key", key).finish("").get(0);
            assertTrue(receipt.contains("queue broker-a/" + queue.getQueueId() + ","), key + ": " + queue + ", " + receipt);
        }
    }

    @Test
    void mixedGroupSharesQueuesInRuns(Clients mq) throws Exception {
        assertShares(mq, new AllocateMessageQueueAveragely());
    }

    @Test
    void mixedGroupSharesQueuesInTurn(Clients mq) throws Exception {
        assertShares(mq, new AllocateMessageQueueAveragelyByCircle());
    }

    /** Each member must come to read just the queues that Java's strategy gives it, and nothing may be missed on the way. */
    private static void assertShares(Clients mq, AllocateMessageQueueStrategy strategy) throws Exception {
        int queueCount = 8;
        String topic = mq.newTopic(queueCount);
        String group = unique("billing");
        var queues = IntStream.range(0, queueCount).mapToObj(id -> queue(topic, id)).toList();
        var sent = new ArrayList<>(numbered("backlog", 80));
        mq.spread(topic, queueCount, sent);
        var java = mq.join(group, consumer -> {
            consumer.setAllocateMessageQueueStrategy(strategy);
            consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
            consumer.subscribe(topic, "*");
        });
        var ids = List.of("0-" + group, java.clientId(), "z-" + group); // sorted
        try (var first = Sdk.peer(mq.server(), topic, "join", group, ids.get(0), strategy.getName());
                var last = Sdk.peer(mq.server(), topic, "join", group, ids.get(2), strategy.getName())) {
            Map<String, Callable<List<String>>> members =
                    Map.of(ids.get(0), first::lines, ids.get(1), java::bodies, ids.get(2), last::lines);
            eventually(() -> assertEquals(Set.copyOf(ids), mq.memberIds(group)));

            eventually(() -> {
                var round = numbered(unique("round"), queueCount);
                mq.spread(topic, queueCount, round);
                sent.addAll(round);
                eventually(() -> {
                    var missed = new ArrayList<>(sent);
                    for (var member : members.values()) {
                        missed.removeAll(member.call());
                    }
                    assertEquals(List.of(), missed);
                });
                for (String id : ids) {
                    var share = strategy.allocate(group, id, queues, ids).stream().map(q -> round.get(q.getQueueId())).toList();
                    assertFalse(share.isEmpty());
                    assertEquals(share, members.get(id).call().stream().filter(round::contains).sorted().toList(), id);
                }
            });
        }
    }
}
