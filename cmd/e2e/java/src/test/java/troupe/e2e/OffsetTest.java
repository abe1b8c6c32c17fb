package troupe.e2e;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static troupe.e2e.harness.Clients.unique;
import static troupe.e2e.harness.Messages.numbered;
import static troupe.e2e.harness.Messages.queue;

import java.util.List;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import troupe.e2e.harness.Clients;
import troupe.e2e.harness.SharedServer;
import troupe.e2e.harness.Wait;

@ExtendWith(SharedServer.class)
@SuppressWarnings("deprecation") // DefaultMQPullConsumer
class OffsetTest {
    @Test
    void minAndMaxFollowEachQueue(Clients mq) throws Exception {
        String topic = mq.newTopic(2);
        mq.fill(queue(topic, 0), numbered("order", 7));

        assertEquals(0, mq.admin().minOffset(queue(topic, 0)));
        assertEquals(7, mq.admin().maxOffset(queue(topic, 0)));
        assertEquals(0, mq.admin().minOffset(queue(topic, 1)));
        assertEquals(0, mq.admin().maxOffset(queue(topic, 1)));
    }

    @Test
    void commitsAreKeptPerGroupAndQueueAndMayMoveBack(Clients mq) throws Exception {
        String topic = mq.newTopic(2);
        String billing = unique("billing");
        String shipping = unique("shipping");
        mq.spread(topic, 2, numbered("order", 20));

        mq.commit(billing, queue(topic, 0), 8);
        mq.commit(billing, queue(topic, 1), 5);
        mq.commit(shipping, queue(topic, 0), 2);
        assertEquals(8, mq.committed(billing, queue(topic, 0)));
        assertEquals(5, mq.committed(billing, queue(topic, 1)));
        assertEquals(2, mq.committed(shipping, queue(topic, 0)));

        mq.commit(billing, queue(topic, 0), 3);
        assertEquals(3, mq.committed(billing, queue(topic, 0)));
    }

    @Test
    void pushConsumerResumesAtTheCommittedOffset(Clients mq) throws Exception {
        var queue = queue(mq.newTopic(1), 0);
        String group = unique("billing");
        var sent = numbered("order", 10);
        mq.fill(queue, sent);
        mq.commit(group, queue, 6);

        mq.join(group, queue.getTopic(), "*").awaitExactly(sent.subList(6, 10));
    }

    @Test
    void pullBeyondTheEndIsCorrectedToTheEnd(Clients mq) throws Exception {
        var queue = queue(mq.newTopic(1), 0);
        mq.fill(queue, numbered("order", 3));

        var result = mq.reader().pull(queue, "*", 100, 32);

        assertEquals(PullStatus.OFFSET_ILLEGAL, result.getPullStatus());
        assertEquals(3, result.getNextBeginOffset());
    }

    @Test
    void pullIntoAQueueNeverWrittenIsCorrectedToZero(Clients mq) throws Exception {
        var result = mq.reader().pull(queue(mq.newTopic(1), 0), "*", 5, 32);

        assertEquals(PullStatus.OFFSET_ILLEGAL, result.getPullStatus());
        assertEquals(0, result.getNextBeginOffset());
    }

    @Test
    void searchByTimeFindsTheFirstMessageStoredAtOrAfterIt(Clients mq) throws Exception {
        var queue = queue(mq.newTopic(1), 0);
        for (String body : numbered("order", 5)) {
            mq.fill(queue, List.of(body));
            Wait.untilClockReads(System.currentTimeMillis() + 5);
        }
        var storeTimes = mq.read(queue, 5).stream().map(MessageExt::getStoreTimestamp).toList();

        for (int offset = 0; offset < 5; offset++) {
            assertEquals(offset, mq.admin().searchOffset(queue, storeTimes.get(offset)));
            assertEquals(offset, mq.admin().searchOffset(queue, storeTimes.get(offset) - 1));
            assertEquals(offset + 1, mq.admin().searchOffset(queue, storeTimes.get(offset) + 1));
        }
        assertEquals(0, mq.admin().searchOffset(queue, 0));
        assertEquals(storeTimes.get(0), mq.admin().earliestMsgStoreTime(queue));
    }
}
