package troupe.e2e;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static troupe.e2e.Mqadmin.IS_5;
import static troupe.e2e.Mqadmin.mqadmin;
import static troupe.e2e.Mqadmin.mqadminFails;
import static troupe.e2e.harness.Clients.TIMEOUT_MS;
import static troupe.e2e.harness.Clients.unique;
import static troupe.e2e.harness.Messages.bodies;
import static troupe.e2e.harness.Messages.body;
import static troupe.e2e.harness.Messages.message;
import static troupe.e2e.harness.Messages.queue;
import static troupe.e2e.harness.Server.BROKER;
import static troupe.e2e.harness.Wait.eventually;
import static troupe.e2e.harness.Wait.untilClockReads;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.UtilAll;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import troupe.e2e.harness.Clients;
import troupe.e2e.harness.SharedServer;

@ExtendWith(SharedServer.class)
class MqadminMessageTest {
    private static final String BODY = "BODY: (.*)";

    private String topic;

    @BeforeEach
    void createTopic(Clients mq) throws Exception {
        topic = mq.newTopic(2);
    }

    @Test
    void sendMessageStoresBodyTagAndKey(Clients mq) throws Exception {
        var sent = mqadmin(mq, "sendMessage", "-t", topic, "-p", "绿茶", "-c", "paid", "-k", "k1", "-b", BROKER, "-i", 1);

        var stored = mq.read(queue(topic, 1), 1).get(0);
        sent.hasRow(BROKER, 1, "SEND_OK", stored.getMsgId());
        assertEquals(List.of("绿茶", "paid", "k1"), List.of(body(stored), stored.getTags(), stored.getKeys()));
    }

    @Test
    void queryMsgByIdShowsTheMessageAndWhoConsumedIt(Clients mq) throws Exception {
        var sent = sendOrder(mq);
        String done = unique("done");
        String away = unique("away");
        mq.commit(away, queue(topic, 1), 1);
        mq.join(done, topic, "*");
        eventually(() -> assertEquals(3, mq.committed(done, queue(topic, 1))));
        eventually(() -> mq.admin().examineTopicRouteInfo("%RETRY%" + done));

        var found = queryMsgById(mq, sent.getOffsetMsgId());

        assertShowsOrder(mq, found);
        assertEquals(sent.getOffsetMsgId(), found.value("OffsetID"));
        found.has("consumerGroup=" + done + ", trackType=CONSUMED,").has("consumerGroup=" + away + ",");
    }

    @Test
    void queryMsgByIdHasAConsumerConsumeDirectly(Clients mq) throws Exception {
        var sent = sendOrder(mq);
        String group = unique("billing");
        var member = mq.join(group, topic, "paid");
        member.awaitExactly(List.of("order 42"));
        eventually(() -> mq.admin().examineTopicRouteInfo("%RETRY%" + group));

        queryMsgById(mq, sent.getOffsetMsgId(), "-g", group, "-d", member.clientId()).has("consumeResult=CR_SUCCESS");

        assertEquals(List.of("order 42", "order 42"), member.bodies());
    }

    @Test
    void queryMsgByUniqueKeyShowsTheMessage(Clients mq) throws Exception {
        var sent = sendOrder(mq);
        eventually(() -> assertEquals(1, withKey(mq, topic, "order-42").size()));

        assertShowsOrder(mq, mqadmin(mq, "queryMsgByUniqueKey", "-t", topic, "-i", sent.getMsgId()));
    }

    @Test
    void queryMsgByOffsetShowsTheMessage(Clients mq) throws Exception {
        sendOrder(mq);

        assertShowsOrder(mq, mqadmin(mq, "queryMsgByOffset", "-t", topic, "-b", BROKER, "-i", 1, "-o", 2));
    }

    @Test
    void queryMsgByKeyListsEachMessageWithTheKey(Clients mq) throws Exception {
        var order = sendOrder(mq);
        var refund = mq.producer().send(new Message(topic, "", "alice", new byte[1]), queue(topic, 0));
        mq.producer().send(new Message(topic, "", "bob", new byte[1]), queue(topic, 0));
        eventually(() -> assertEquals(1, withKey(mq, topic, "bob").size()));

        var found = mqadmin(mq, "queryMsgByKey", "-t", topic, "-k", "alice");

        found.hasRow(order.getMsgId(), 1, 2).hasRow(refund.getMsgId(), 0, 0);
        assertEquals(3, found.lines().size(), found::toString);
        mqadminFails(mq, "queryMsgByKey", "-t", topic, "-k", "carol").has("no message");
    }

    @Test
    void queryMsgTraceByIdShowsTheSendAndTheConsumption(Clients mq) throws Exception {
        String traces = mq.newTopic(1);
        var producer = new DefaultMQProducer(unique("shop"), true, traces);
        mq.adopt(producer, producer::shutdown).setSendMsgTimeout(TIMEOUT_MS);
        producer.start();
        var consumer = new DefaultMQPushConsumer(unique("billing"), true, traces);
        mq.adopt(consumer, consumer::shutdown).subscribe(topic, "*");
        consumer.registerMessageListener(
                (MessageListenerConcurrently) (messages, context) -> ConsumeConcurrentlyStatus.CONSUME_SUCCESS);
        consumer.start();
        String id = producer.send(message(topic, "order 42")).getMsgId();
        eventually(() -> {
            String steps = withKey(mq, traces, id).toString();
            assertTrue(steps.contains("Pub") && steps.contains("SubAfter"), steps);
        });

        var trace = mqadmin(mq, "queryMsgTraceById", "-i", id, "-t", traces);

        assertTrue(trace.after("Pub", producer.getProducerGroup()).contains("success"), trace::toString);
        assertTrue(trace.after("Sub", consumer.getConsumerGroup()).contains("success"), trace::toString);
    }

    @Test
    void printMsgPrintsByTagAndFromATime(Clients mq) throws Exception {
        sendOrder(mq);
        long orderMs = mq.read(queue(topic, 1), 3).get(2).getStoreTimestamp();

        assertEquals(List.of("first", "second", "order 42"), mqadmin(mq, "printMsg", "-t", topic).matches(BODY));
        assertEquals(List.of("order 42"), mqadmin(mq, "printMsg", "-t", topic, "-s", "paid").matches(BODY));
        assertEquals(List.of("order 42"), mqadmin(mq, "printMsg", "-t", topic, "-b", orderMs).matches(BODY));
    }

    @Test
    void consumeMessagePrintsATopicOrPartOfAQueue(Clients mq) throws Exception {
        sendOrder(mq);

        assertEquals(List.of("first", "second", "order 42"), mqadmin(mq, "consumeMessage", "-t", topic).matches(BODY));
        assertEquals(
                List.of("second"),
                mqadmin(mq, "consumeMessage", "-t", topic, "-b", BROKER, "-i", 1, "-o", 1, "-c", 1).matches(BODY));
    }

    /** Puts the order at offset 2 of queue 1, with a later store time than those before it. */
    private SendResult sendOrder(Clients mq) throws Exception {
        mq.fill(queue(topic, 1), List.of("first", "second"));
        untilClockReads(System.currentTimeMillis() + 2);
        var order = new Message(topic, "paid", "order-42 alice", "order 42".getBytes(UTF_8));
        order.putUserProperty("region", "north");
        var sent = mq.producer().send(order, queue(topic, 1));
        mq.read(queue(topic, 1), 3);
        return sent;
    }

    private static List<String> withKey(Clients mq, String topic, String key) throws Exception {
        return bodies(mq.admin().queryMessage(topic, key, 64, 0, Long.MAX_VALUE).getMessageList());
    }

    private MqadminOutput queryMsgById(Clients mq, String id, String... options) throws Exception {
        var words = new ArrayList<>(List.of("queryMsgById", "-i", id));
        if (IS_5) {
            words.addAll(List.of("-t", topic));
        }
        words.addAll(List.of(options));
        return mqadmin(mq, words.toArray());
    }

    private void assertShowsOrder(Clients mq, MqadminOutput output) throws Exception {
        MessageExt stored = mq.read(queue(topic, 1), 3).get(2);
        Map.of(
                        "Topic", topic,
                        "Tags", "[paid]",
                        "Keys", "[order-42 alice]",
                        "Queue ID", "1",
                        "Queue Offset", "2",
                        "CommitLog Offset", String.valueOf(stored.getCommitLogOffset()),
                        "Reconsume Times", "0",
                        "Store Timestamp", UtilAll.timeMillisToHumanString2(stored.getStoreTimestamp()),
                        "Store Host", mq.server().brokerAddr())
                .forEach((name, value) -> assertEquals(value, output.value(name), name));
        output.has("region=north");
        Path bodyFile = Path.of(output.value("Message Body Path"));
        assertEquals("order 42", Files.readString(bodyFile));
        Files.delete(bodyFile);
    }
}
