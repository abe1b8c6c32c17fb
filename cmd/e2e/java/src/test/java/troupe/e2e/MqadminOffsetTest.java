package troupe.e2e;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static troupe.e2e.Mqadmin.mqadmin;
import static troupe.e2e.harness.Clients.READ_WRITE;
import static troupe.e2e.harness.Clients.unique;
import static troupe.e2e.harness.Messages.numbered;
import static troupe.e2e.harness.Messages.queue;
import static troupe.e2e.harness.Server.BROKER;
import static troupe.e2e.harness.Server.CLUSTER;
import static troupe.e2e.harness.Wait.atMost;
import static troupe.e2e.harness.Wait.eventually;
import static troupe.e2e.harness.Wait.untilClockReads;

import java.time.Duration;
import java.util.List;
import java.util.stream.Stream;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import troupe.e2e.harness.Clients;
import troupe.e2e.harness.SharedServer;
import troupe.e2e.harness.TroupeOnly;

/** Each test has a queue of three early messages and two late ones. */
@ExtendWith(SharedServer.class)
class MqadminOffsetTest {
    private static final List<String> EARLY = numbered("early", 3);
    private static final List<String> LATE = numbered("late", 2);

    private final String group = unique("billing");
    private String topic;
    private MessageQueue queue;
    private long lateMs;

    @BeforeEach
    void fillQueue(Clients mq) throws Exception {
        topic = mq.newTopic(1);
        queue = queue(topic, 0);
        mq.fill(queue, EARLY);
        untilClockReads(System.currentTimeMillis() + 2);
        mq.fill(queue, LATE);
        lateMs = mq.read(queue, 5).get(3).getStoreTimestamp();
    }

    @Test
    void resetOffsetByTimeRewindsAGroupThatIsOffline(Clients mq) throws Exception {
        mq.commit(group, queue, 5);

        mqadmin(mq, "resetOffsetByTime", "-g", group, "-t", topic, "-s", lateMs).hasRow(BROKER, 0, 3);

        mq.join(group, topic, "*").awaitExactly(LATE);
    }

    @Test
    void resetOffsetByTimeRewindsAGroupThatIsOnline(Clients mq) throws Exception {
        var member = mq.join(group, topic, "*");
        eventually(() -> assertEquals(5, mq.committed(group, queue)));

        mqadmin(mq, "resetOffsetByTime", "-g", group, "-t", topic, "-s", lateMs).hasRow(BROKER, 0, 3);

        // A 4.9 client sits out 10 s, and then its next rebalance, after the broker moves its offset.
        var twice = Stream.of(EARLY, LATE, LATE).flatMap(List::stream).sorted().toList();
        atMost(Duration.ofSeconds(90)).untilAsserted(() -> assertEquals(twice, member.bodies()));
    }

    @Test
    @TroupeOnly("RocketMQ 5 ignores the option")
    void resetOffsetByTimeWithoutForceOnlyGoesBack(Clients mq) throws Exception {
        mq.commit(group, queue, 1);

        mqadmin(mq, "resetOffsetByTime", "-g", group, "-t", topic, "-s", lateMs, "-f", false).hasRow(BROKER, 0, 1);

        assertEquals(1, mq.committed(group, queue));
    }

    @Test
    void skipAccumulatedMessageMovesToTheEnd(Clients mq) throws Exception {
        mq.commit(group, queue, 1);

        mqadmin(mq, "skipAccumulatedMessage", "-g", group, "-t", topic).hasRow(BROKER, 0, 5);

        mq.fill(queue, List.of("new"));
        mq.join(group, topic, "*").awaitExactly(List.of("new"));
    }

    @Test
    void cloneGroupOffsetStartsAGroupWhereAnotherStands(Clients mq) throws Exception {
        mq.commit(group, queue, 3);
        mq.putTopic("%RETRY%" + group, 1, 1, READ_WRITE); // mqadmin finds a group's brokers by this route
        String clone = unique("audit");
        mqadmin(mq, "updateSubGroup", "-c", CLUSTER, "-g", clone);

        mqadmin(mq, "cloneGroupOffset", "-s", group, "-d", clone, "-t", topic).has("success");

        mq.join(clone, topic, "*").awaitExactly(LATE);
    }
}
