package troupe.e2e;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static troupe.e2e.harness.Clients.unique;
import static troupe.e2e.harness.Messages.numbered;
import static troupe.e2e.harness.Messages.queue;
import static troupe.e2e.harness.Wait.eventually;

import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import troupe.e2e.harness.Clients;
import troupe.e2e.harness.Member;
import troupe.e2e.harness.SharedServer;
import troupe.e2e.harness.Wait;

@ExtendWith(SharedServer.class)
class ResetTest {
    private static final long END = -1;

    @Test
    void offlineGroupIsMovedBackToATime(Clients mq) throws Exception {
        String topic = mq.newTopic(2);
        String group = unique("billing");
        long betweenMs = fillAroundATime(mq, topic);
        mq.commit(group, queue(topic, 0), 4);
        mq.commit(group, queue(topic, 1), 4);

        mq.admin().resetOffsetNew(group, topic, betweenMs);

        assertEquals(List.of(2L, 2L), List.of(mq.committed(group, queue(topic, 0)), mq.committed(group, queue(topic, 1))));
        awaitAfterReset(mq.join(group, topic, "*"), numbered("new", 4));
    }

    @Test
    void onlineGroupReadsAgainFromATime(Clients mq) throws Exception {
        String topic = mq.newTopic(2);
        String group = unique("billing");
        long betweenMs = fillAroundATime(mq, topic);
        var member = mq.join(group, topic, "*");
        awaitCommitted(mq, group, topic, 4);

        var targets = mq.admin().resetOffsetByTimestamp(topic, group, betweenMs, true);

        assertEquals(Map.of(queue(topic, 0), 2L, queue(topic, 1), 2L), targets);
        awaitAfterReset(member, Stream.of("old", "new", "new").flatMap(age -> numbered(age, 4).stream()).toList());
        awaitCommitted(mq, group, topic, 4);
    }

    @Test
    void skippingDropsTheBacklogOnly(Clients mq) throws Exception {
        var queue = queue(mq.newTopic(1), 0);
        String group = unique("billing");
        mq.fill(queue, numbered("old", 5));
        mq.commit(group, queue, 1);

        mq.admin().resetOffsetNew(group, queue.getTopic(), END);

        assertEquals(5, mq.committed(group, queue));
        mq.fill(queue, List.of("new"));
        awaitAfterReset(mq.join(group, queue.getTopic(), "*"), List.of("new"));
    }

    @Test
    void resetWithOffsetsSetOneByOneMovesForwardOnlyByForce(Clients mq) throws Exception {
        String topic = mq.newTopic(2);
        String group = unique("billing");
        long betweenMs = fillAroundATime(mq, topic);
        mq.commit(group, queue(topic, 0), 1);
        mq.commit(group, queue(topic, 1), 4);

        mq.admin().resetOffsetByTimestampOld(group, topic, betweenMs, false);
        assertEquals(List.of(1L, 2L), List.of(mq.committed(group, queue(topic, 0)), mq.committed(group, queue(topic, 1))));

        mq.admin().resetOffsetByTimestampOld(group, topic, betweenMs, true);
        assertEquals(2, mq.committed(group, queue(topic, 0)));
    }

    @Test
    void cloneStartsWhereItsSourceIsAndThenGoesItsOwnWay(Clients mq) throws Exception {
        var queue = queue(mq.newTopic(1), 0);
        String source = unique("billing");
        String clone = unique("audit");
        mq.fill(queue, List.of("created", "paid"));
        var member = mq.join(source, queue.getTopic(), "*");
        eventually(() -> assertEquals(2, mq.committed(source, queue)));
        member.leave();
        mq.fill(queue, List.of("shipped"));

        eventually(() -> mq.admin().cloneGroupOffset(source, clone, queue.getTopic(), true));

        mq.join(clone, queue.getTopic(), "*").awaitExactly(List.of("shipped"));
        eventually(() -> assertEquals(3, mq.committed(clone, queue)));
        assertEquals(2, mq.committed(source, queue));
    }

    /** Puts two old and two new messages in each of two queues, and returns a time between old and new. */
    private static long fillAroundATime(Clients mq, String topic) throws Exception {
        mq.spread(topic, 2, numbered("old", 4));
        long betweenMs = System.currentTimeMillis() + 1;
        Wait.untilClockReads(betweenMs + 1);
        mq.spread(topic, 2, numbered("new", 4));
        mq.read(queue(topic, 1), 4);
        return betweenMs;
    }

    private static void awaitCommitted(Clients mq, String group, String topic, long offset) {
        eventually(() -> assertEquals(offset, mq.committed(group, queue(topic, 0))));
        eventually(() -> assertEquals(offset, mq.committed(group, queue(topic, 1))));
    }

    /** A client may hear of a reset only when a held pull ends, after 20 s, and then rests the queue for 10 s. */
    private static void awaitAfterReset(Member member, List<String> expected) {
        Wait.atMost(Duration.ofMinutes(1)).untilAsserted(() -> {
            member.rebalance();
            assertEquals(expected.stream().sorted().toList(), member.bodies());
        });
    }
}
