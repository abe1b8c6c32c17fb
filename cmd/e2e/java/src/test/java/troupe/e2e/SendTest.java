package troupe.e2e;

import static java.util.concurrent.TimeUnit.SECONDS;
import static java.util.stream.Collectors.joining;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static troupe.e2e.harness.Messages.bodies;
import static troupe.e2e.harness.Messages.body;
import static troupe.e2e.harness.Messages.message;
import static troupe.e2e.harness.Messages.numbered;
import static troupe.e2e.harness.Messages.queue;
import static troupe.e2e.harness.Messages.tagged;

import java.net.InetSocketAddress;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.MixAll;
import org.apache.rocketmq.common.UtilAll;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageClientExt;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.parallel.ResourceLock;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import troupe.e2e.harness.Clients;
import troupe.e2e.harness.ReplyCode;
import troupe.e2e.harness.Server;
import troupe.e2e.harness.SharedServer;

@ExtendWith(SharedServer.class)
class SendTest {
    private static final int MAX_BODY_BYTES = 4 << 20;

    @Test
    void syncSendComesBackWithEveryField(Clients mq) throws Exception {
        var queue = queue(mq.newTopic(4), 2);
        mq.fill(queue, List.of("earlier"));
        var order = tagged(queue.getTopic(), "paid", "order 42");
        order.setKeys(List.of("order-42", "customer-7"));
        order.setFlag(77);
        order.putUserProperty("currency", "EUR");

        long before = System.currentTimeMillis();
        var sent = mq.producer().send(order, queue);
        long after = System.currentTimeMillis();

        assertEquals(SendStatus.SEND_OK, sent.getSendStatus());
        assertEquals(queue, sent.getMessageQueue());
        assertEquals(1, sent.getQueueOffset());
        var got = mq.read(queue, 2).get(1);
        assertEquals("order 42", body(got));
        assertEquals(queue.getTopic(), got.getTopic());
        assertEquals(2, got.getQueueId());
        assertEquals(1, got.getQueueOffset());
        assertEquals("paid", got.getTags());
        assertEquals("order-42 customer-7", got.getKeys());
        assertEquals(77, got.getFlag());
        assertEquals("EUR", got.getUserProperty("currency"));
        assertEquals(Server.CLUSTER, got.getProperty("CLUSTER"));
        assertEquals(0, got.getReconsumeTimes());
        assertEquals(UtilAll.crc32(got.getBody()), got.getBodyCRC());
        assertEquals(sent.getMsgId(), got.getMsgId());
        assertEquals(sent.getOffsetMsgId(), ((MessageClientExt) got).getOffsetMsgId());
        assertEquals(Server.HOST, got.getBornHostString());
        var storeHost = (InetSocketAddress) got.getStoreHost();
        assertEquals(mq.server().brokerAddr(), storeHost.getHostString() + ":" + storeHost.getPort());
        assertTrue(
                before <= got.getBornTimestamp()
                        && got.getBornTimestamp() <= got.getStoreTimestamp()
                        && got.getStoreTimestamp() <= after,
                () -> "sent between " + before + " and " + after + ": " + got);
    }

    @Test
    void asyncSendsAreStoredAtTheOffsetsTheyAreTold(Clients mq) throws Exception {
        var queue = queue(mq.newTopic(1), 0);
        var replies = new HashMap<String, CompletableFuture<SendResult>>();
        for (String body : numbered("order", 200)) {
            var reply = new CompletableFuture<SendResult>();
            replies.put(body, reply);
            mq.producer().send(message(queue.getTopic(), body), queue, new SendCallback() {
                @Override
                public void onSuccess(SendResult result) {
                    reply.complete(result);
                }

                @Override
                public void onException(Throwable e) {
                    reply.completeExceptionally(e);
                }
            });
        }
        CompletableFuture.allOf(replies.values().toArray(CompletableFuture[]::new)).get(30, SECONDS);

        var stored = bodies(mq.read(queue, 200));
        replies.forEach((body, reply) -> {
            assertEquals(SendStatus.SEND_OK, reply.join().getSendStatus());
            assertEquals(body, stored.get((int) reply.join().getQueueOffset()));
        });
    }

    @Test
    void oneWaySendsAreStored(Clients mq) throws Exception {
        var queue = queue(mq.newTopic(1), 0);
        var sent = numbered("event", 50);
        for (String body : sent) {
            mq.producer().sendOneway(message(queue.getTopic(), body), queue);
        }
        assertEquals(sent, bodies(mq.read(queue, 50)).stream().sorted().toList());
    }

    @Test
    void batchBecomesConsecutiveMessagesWithTheirOwnProperties(Clients mq) throws Exception {
        var queue = queue(mq.newTopic(2), 1);
        mq.fill(queue, List.of("earlier"));
        var batch = new ArrayList<Message>();
        for (int i = 0; i < 10; i++) {
            var line = tagged(queue.getTopic(), "tag" + i, "line " + i);
            line.setFlag(i);
            line.putUserProperty("position", "p" + i);
            batch.add(line);
        }

        var sent = mq.producer().send(batch, queue);

        assertEquals(SendStatus.SEND_OK, sent.getSendStatus());
        assertEquals(1, sent.getQueueOffset());
        var got = mq.read(queue, 11).subList(1, 11);
        for (int i = 0; i < 10; i++) {
            assertEquals("line " + i, body(got.get(i)));
            assertEquals(1 + i, got.get(i).getQueueOffset());
            assertEquals("tag" + i, got.get(i).getTags());
            assertEquals(i, got.get(i).getFlag());
            assertEquals("p" + i, got.get(i).getUserProperty("position"));
        }
        assertEquals(sent.getMsgId(), got.stream().map(MessageExt::getMsgId).collect(joining(",")));
        assertEquals(
                sent.getOffsetMsgId(),
                got.stream().map(m -> ((MessageClientExt) m).getOffsetMsgId()).collect(joining(",")));
        assertEquals(List.of("line 7"), bodies(mq.reader().pull(queue, "tag7", 0, 32).getMsgFoundList()));
    }

    @ParameterizedTest
    @CsvSource({"LZ4, 0x100", "ZSTD, 0x200", "ZLIB, 0x300"})
    @ResourceLock(MixAll.MESSAGE_COMPRESS_TYPE)
    void compressedBodyStaysCompressedAndComesBackWhole(String type, int typeBits, Clients mq) throws Exception {
        var queue = queue(mq.newTopic(1), 0);
        String invoice = "one more invoice line\n".repeat(5_000);

        // Not setCompressType: in 4.9 that changes the bits but goes on compressing with zlib.
        System.setProperty(MixAll.MESSAGE_COMPRESS_TYPE, type);
        try {
            mq.producer().send(message(queue.getTopic(), invoice), queue);
        } finally {
            System.clearProperty(MixAll.MESSAGE_COMPRESS_TYPE);
        }

        var got = mq.read(queue, 1).get(0);
        assertEquals(invoice, body(got));
        assertEquals(typeBits, got.getSysFlag() & 0x700);
        assertTrue(got.getStoreSize() < invoice.length() / 10, "stored in " + got.getStoreSize() + " bytes");
    }

    @Test
    void bodyOfFourMiBComesBackWhole(Clients mq) throws Exception {
        var queue = queue(mq.newTopic(1), 0);
        byte[] body = noise(MAX_BODY_BYTES);

        var sent = unlimitedProducer(mq).send(new Message(queue.getTopic(), body), queue);

        assertEquals(SendStatus.SEND_OK, sent.getSendStatus());
        assertArrayEquals(body, mq.read(queue, 1).get(0).getBody());
    }

    @Test
    void bodyOneByteOverTheLimitIsRefusedAndTakesNoOffset(Clients mq) throws Exception {
        var queue = queue(mq.newTopic(1), 0);
        var producer = unlimitedProducer(mq);
        var tooBig = new Message(queue.getTopic(), noise(MAX_BODY_BYTES + 1));

        var refusal = assertThrows(MQBrokerException.class, () -> producer.send(tooBig, queue));

        assertEquals(ReplyCode.MESSAGE_ILLEGAL, refusal.getResponseCode());
        assertEquals(0, producer.send(message(queue.getTopic(), "small"), queue).getQueueOffset());
        assertEquals(List.of("small"), bodies(mq.read(queue, 1)));
    }

    /** Leaves the size check to the broker, and sends bodies as they are. */
    private static DefaultMQProducer unlimitedProducer(Clients mq) throws Exception {
        return mq.newProducer(null, producer -> {
            producer.setMaxMessageSize(Integer.MAX_VALUE);
            producer.setCompressMsgBodyOverHowmuch(Integer.MAX_VALUE);
        });
    }

    private static byte[] noise(int length) {
        var bytes = new byte[length];
        new Random(length).nextBytes(bytes);
        return bytes;
    }
}
