package troupe.e2e;

import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static troupe.e2e.harness.Clients.TIMEOUT_MS;
import static troupe.e2e.harness.Clients.unique;
import static troupe.e2e.harness.Messages.bodies;
import static troupe.e2e.harness.Messages.message;
import static troupe.e2e.harness.Messages.numbered;
import static troupe.e2e.harness.Messages.queue;
import static troupe.e2e.harness.Wait.eventually;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeoutException;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.PullCallback;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import troupe.e2e.harness.Clients;
import troupe.e2e.harness.SharedServer;

@ExtendWith(SharedServer.class)
@SuppressWarnings("deprecation") // DefaultMQPullConsumer
class PullTest {
    @Test
    void pullsPageThroughAQueueInOrder(Clients mq) throws Exception {
        var queue = queue(mq.newTopic(1), 0);
        var sent = numbered("order", 12);
        mq.fill(queue, sent);

        var first = mq.reader().pull(queue, "*", 0, 7);
        var second = mq.reader().pull(queue, "*", 7, 7);
        var end = mq.reader().pull(queue, "*", 12, 7);

        assertEquals(sent.subList(0, 7), bodies(first.getMsgFoundList()));
        assertEquals(7, first.getNextBeginOffset());
        assertEquals(0, first.getMinOffset());
        assertEquals(12, first.getMaxOffset());
        assertEquals(sent.subList(7, 12), bodies(second.getMsgFoundList()));
        assertEquals(12, second.getNextBeginOffset());
        assertEquals(PullStatus.NO_NEW_MSG, end.getPullStatus());
        assertEquals(12, end.getNextBeginOffset());
    }

    // The pull asks to be held for 20 s. Three rounds keep a periodic sweep from passing by luck.
    @Test
    void heldPullWakesWhenAMessageArrives(Clients mq) throws Exception {
        var queue = queue(mq.newTopic(1), 0);
        for (int offset = 0; offset < 3; offset++) {
            var held = hold(mq, queue, offset);
            assertEquals(PullStatus.NO_NEW_MSG, mq.reader().pull(queue, "*", offset, 1).getPullStatus());
            assertThrows(TimeoutException.class, () -> held.get(200, MILLISECONDS), "the pull was not held");

            mq.producer().send(message(queue.getTopic(), "wake " + offset), queue);

            assertEquals(List.of("wake " + offset), bodies(held.get(3, SECONDS).getMsgFoundList()));
        }
    }

    @Test
    void heldPullEndsEmptyWhenItsTimeIsUp(Clients mq) throws Exception {
        var queue = queue(mq.newTopic(1), 0);
        mq.fill(queue, List.of("read already"));
        mq.reader().setBrokerSuspendMaxTimeMillis(500);

        var result = hold(mq, queue, 1).get(TIMEOUT_MS, MILLISECONDS);

        assertEquals(PullStatus.NO_NEW_MSG, result.getPullStatus());
        assertEquals(1, result.getNextBeginOffset());
    }

    @Test
    void litePullSubscriberDrainsEveryQueueAndCommits(Clients mq) throws Exception {
        String topic = mq.newTopic(2);
        String group = unique("billing");
        var sent = numbered("order", 20);
        mq.spread(topic, 2, sent);
        var consumer = mq.newLitePullConsumer(group, client -> {
            client.setAutoCommit(false);
            client.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
            client.subscribe(topic, "*");
        });

        assertEquals(sent, poll(consumer, 20).stream().sorted().toList());
        consumer.commitSync();
        consumer.shutdown();

        eventually(() -> assertEquals(10, mq.committed(group, queue(topic, 0))));
        eventually(() -> assertEquals(10, mq.committed(group, queue(topic, 1))));
    }

    @Test
    void litePullReadsOnlyItsAssignedQueueFromTheGroupsOffset(Clients mq) throws Exception {
        String topic = mq.newTopic(2);
        String group = unique("billing");
        var wanted = numbered("wanted", 10);
        mq.fill(queue(topic, 0), numbered("other", 10));
        mq.fill(queue(topic, 1), wanted);
        mq.commit(group, queue(topic, 1), 6);
        var consumer = mq.newLitePullConsumer(group, client -> {});

        consumer.assign(List.of(queue(topic, 1)));

        assertEquals(wanted.subList(6, 10), poll(consumer, 4));
    }

    private static CompletableFuture<PullResult> hold(Clients mq, MessageQueue queue, long offset) throws Exception {
        var reply = new CompletableFuture<PullResult>();
        mq.reader().pullBlockIfNotFound(queue, "*", offset, 32, new PullCallback() {
            @Override
            public void onSuccess(PullResult result) {
                reply.complete(result);
            }

            @Override
            public void onException(Throwable e) {
                reply.completeExceptionally(e);
            }
        });
        return reply;
    }

    private static List<String> poll(DefaultLitePullConsumer consumer, int count) {
        var got = new ArrayList<String>();
        eventually(() -> {
            got.addAll(bodies(consumer.poll(100)));
            assertTrue(got.size() >= count, () -> "polled only " + got);
        });
        return got;
    }
}
