package troupe.e2e;

import static org.junit.jupiter.api.Assertions.assertAll;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static troupe.e2e.harness.Clients.unique;
import static troupe.e2e.harness.Messages.bodies;
import static troupe.e2e.harness.Messages.message;
import static troupe.e2e.harness.Messages.queue;
import static troupe.e2e.harness.Messages.tagged;
import static troupe.e2e.harness.Wait.eventually;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.protocol.RemotingSerializable;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import troupe.e2e.harness.Clients;
import troupe.e2e.harness.ReplyCode;
import troupe.e2e.harness.RequestCode;
import troupe.e2e.harness.SharedServer;
import troupe.e2e.harness.TroupeOnly;

@ExtendWith(SharedServer.class)
@SuppressWarnings("deprecation") // DefaultMQPullConsumer
class SqlTest {
    private static final List<Map<String, String>> PROPERTIES = List.of(
            Map.of("TAGS", "paid", "n", "1", "price", "9.5", "region", "eu-west", "vip", "true"),
            Map.of("TAGS", "paid", "n", "5", "price", "20", "region", "us-east", "vip", "false"),
            Map.of("TAGS", "shipped", "n", "10", "region", "it's"),
            Map.of("n", "-3", "price", "0.25"),
            Map.of(),
            Map.of("TAGS", "shipped", "n", "1.5", "price", "cheap", "region", "EU-WEST", "vip", "yes"));

    @Test
    void expressionsSelectWhatTheTableSays(Clients mq) throws Exception {
        var queue = filledQueue(mq);
        var table = Files.readAllLines(Path.of(SqlTest.class.getResource("/sql92.txt").toURI()));

        assertAll(table.stream().filter(line -> !line.isBlank() && !line.startsWith("#")).map(line -> () -> {
            String[] sides = line.split(" =>", -1);
            String got = isAccepted(mq, queue, sides[0]) ? select(mq, queue, sides[0]) : "refused";
            assertEquals(sides[1].trim(), got, sides[0]);
        }));
    }

    @Test
    @TroupeOnly("RocketMQ ignores whatever follows a whole expression")
    void trailingJunkIsRefused(Clients mq) throws Exception {
        var queue = filledQueue(mq);

        for (String expression : List.of("n = 5 region = 'eu'", "n = 5)", "n = 5 ANDD vip = TRUE")) {
            assertFalse(isAccepted(mq, queue, expression), expression);
        }
    }

    @Test
    @TroupeOnly("RocketMQ answers with every message")
    void pullWithABadExpressionIsRefused(Clients mq) throws Exception {
        var queue = filledQueue(mq);

        var refusal = assertThrows(MQBrokerException.class, () -> select(mq, queue, "n != 5"));

        assertEquals(ReplyCode.SUBSCRIPTION_PARSE_FAILED, refusal.getResponseCode());
    }

    @Test
    void pushConsumerGetsOnlyWhatMatchesAndMovesPastTheRest(Clients mq) throws Exception {
        var queue = filledQueue(mq);
        String group = unique("billing");
        var selector = MessageSelector.bySql("TAGS = 'paid' OR region IS NULL AND n < 0");
        var member = mq.join(group, consumer -> consumer.subscribe(queue.getTopic(), selector));
        member.awaitExactly(List.of("a", "b", "d"));

        mq.producer().send(tagged(queue.getTopic(), "shipped", "g"));
        mq.producer().send(tagged(queue.getTopic(), "paid", "h"));

        member.awaitExactly(List.of("a", "b", "d", "h"));
        eventually(() -> assertEquals(8, mq.committed(group, queue)));
    }

    @Test
    void badExpressionFailsTheStart(Clients mq) throws Exception {
        String topic = mq.newTopic(1);

        var refusal = assertThrows(MQClientException.class, () ->
                mq.join(unique("billing"), consumer -> consumer.subscribe(topic, MessageSelector.bySql("n > AND 5"))));

        assertEquals(ReplyCode.SUBSCRIPTION_PARSE_FAILED, refusal.getResponseCode(), refusal.toString());
    }

    /** Asks as a starting consumer does. */
    private static boolean isAccepted(Clients mq, MessageQueue queue, String expression) throws Exception {
        var reply = mq.request(RequestCode.CHECK_CLIENT_CONFIG, Map.of(), RemotingSerializable.encode(Map.of(
                "clientId", "ann",
                "group", "billing",
                "subscriptionData", Map.of("topic", queue.getTopic(), "expressionType", "SQL92", "subString", expression))));
        if (reply.getCode() != ReplyCode.SUCCESS) {
            assertEquals(ReplyCode.SUBSCRIPTION_PARSE_FAILED, reply.getCode(), reply.getRemark());
        }
        return reply.getCode() == ReplyCode.SUCCESS;
    }

    /** The names of the selected messages. */
    private static String select(Clients mq, MessageQueue queue, String expression) throws Exception {
        var found = mq.reader().pull(queue, MessageSelector.bySql(expression), 0, 32).getMsgFoundList();
        return found == null ? "" : String.join(" ", bodies(found));
    }

    /** A queue of the messages a to f. */
    private static MessageQueue filledQueue(Clients mq) throws Exception {
        var queue = queue(mq.newTopic(1), 0);
        char name = 'a';
        for (var properties : PROPERTIES) {
            var message = message(queue.getTopic(), String.valueOf(name++));
            properties.forEach((key, value) -> MessageAccessor.putProperty(message, key, value));
            mq.producer().send(message, queue);
        }
        // The client sends no SQL until a heartbeat has told it the broker's version.
        eventually(() -> assertEquals("a b c d e f", select(mq, queue, "TRUE")));
        return queue;
    }
}
