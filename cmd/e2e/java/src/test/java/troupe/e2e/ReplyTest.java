package troupe.e2e;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.SECONDS;
import static org.junit.jupiter.api.Assertions.assertDoesNotThrow;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static troupe.e2e.harness.Clients.TIMEOUT_MS;
import static troupe.e2e.harness.Clients.unique;
import static troupe.e2e.harness.Messages.body;
import static troupe.e2e.harness.Messages.message;
import static troupe.e2e.harness.Messages.queue;
import static troupe.e2e.harness.Wait.eventually;

import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.RequestTimeoutException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.RequestCallback;
import org.apache.rocketmq.client.utils.MessageUtil;
import org.apache.rocketmq.common.message.Message;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import troupe.e2e.harness.Clients;
import troupe.e2e.harness.ReplyCode;
import troupe.e2e.harness.SharedServer;

@ExtendWith(SharedServer.class)
class ReplyTest {
    @Test
    void eachRequesterGetsItsOwnReply(Clients mq) throws Exception {
        String topic = echoService(mq);
        var ann = requester(mq, topic);
        var bob = requester(mq, topic);
        var bobsReply = new CompletableFuture<Message>();

        bob.request(message(topic, "bob"), new RequestCallback() {
            @Override
            public void onSuccess(Message reply) {
                if (reply != null) { // 4.9 also calls this when the request has been sent
                    bobsReply.complete(reply);
                }
            }

            @Override
            public void onException(Throwable e) {
                bobsReply.completeExceptionally(e);
            }
        }, TIMEOUT_MS);
        var annsReply = ann.request(message(topic, "ann"), TIMEOUT_MS);

        assertEquals(List.of("re: ann", "eu"), List.of(body(annsReply), annsReply.getProperty("region")));
        assertEquals("re: bob", body(bobsReply.get(30, SECONDS)));
    }

    @Test
    void compressedReplyArrivesWhole(Clients mq) throws Exception {
        String topic = echoService(mq);
        String text = "long enough to be compressed ".repeat(500);

        assertEquals("re: " + text, body(requester(mq, topic).request(message(topic, text), TIMEOUT_MS)));
    }

    @Test
    void replyToARequesterThatHasGoneFails(Clients mq) throws Exception {
        String topic = mq.newTopic(1);
        var requester = requester(mq, topic);
        assertThrows(RequestTimeoutException.class, () -> requester.request(message(topic, "anyone?"), 2_000));
        var reply = MessageUtil.createReplyMessage(mq.read(queue(topic, 0), 1).get(0), "too late".getBytes(UTF_8));

        requester.shutdown();

        eventually(() -> {
            var refusal = assertThrows(MQBrokerException.class, () -> mq.producer().send(reply, queue(reply.getTopic(), 0)));
            assertEquals(ReplyCode.SYSTEM_ERROR, refusal.getResponseCode());
        });
    }

    /** Starts a consumer that replies to each request, and returns its topic. */
    private static String echoService(Clients mq) throws Exception {
        String topic = mq.newTopic(1);
        var producer = mq.producer();
        mq.join(unique("echo"), consumer -> {
            consumer.subscribe(topic, "*");
            consumer.registerMessageListener((MessageListenerConcurrently) (requests, context) -> assertDoesNotThrow(() -> {
                var request = requests.get(0);
                var reply = MessageUtil.createReplyMessage(request, ("re: " + body(request)).getBytes(UTF_8));
                reply.putUserProperty("region", "eu");
                producer.send(reply);
                return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
            }));
        }).awaitQueueOf(topic);
        return topic;
    }

    private static DefaultMQProducer requester(Clients mq, String topic) throws Exception {
        var producer = mq.newProducer(null, client -> {});
        mq.awaitOnline(producer, topic);
        return producer;
    }
}
