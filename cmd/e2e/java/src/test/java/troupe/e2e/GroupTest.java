package troupe.e2e;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static troupe.e2e.harness.Clients.READ_WRITE;
import static troupe.e2e.harness.Clients.unique;
import static troupe.e2e.harness.Messages.numbered;
import static troupe.e2e.harness.Messages.queue;
import static troupe.e2e.harness.Wait.eventually;

import java.time.Duration;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import troupe.e2e.harness.ClientLine;
import troupe.e2e.harness.Clients;
import troupe.e2e.harness.Member;
import troupe.e2e.harness.SharedServer;
import troupe.e2e.harness.TroupeOnly;
import troupe.e2e.harness.Wait;

@ExtendWith(SharedServer.class)
class GroupTest {
    // Clients also rebalance unasked every 20 s; anything quicker shows that the broker told them.
    private static final Duration NOTICE_TIMEOUT = Duration.ofSeconds(12);

    @Test
    void pushConsumerGetsBacklogAndNewMessagesAndCommits(Clients mq) throws Exception {
        String topic = mq.newTopic(4);
        String group = unique("billing");
        var sent = numbered("order", 80);
        mq.spread(topic, 4, sent.subList(0, 40));

        var member = mq.join(group, topic, "*");
        member.awaitExactly(sent.subList(0, 40));
        mq.spread(topic, 4, sent.subList(40, 80));
        member.awaitExactly(sent);

        member.leave();
        for (int queueId = 0; queueId < 4; queueId++) {
            var queue = queue(topic, queueId);
            eventually(() -> assertEquals(20, mq.committed(group, queue)));
        }
    }

    @Test
    void joiningGivesTheGroupARetryTopic(Clients mq) throws Exception {
        String group = unique("billing");

        mq.join(group, mq.newTopic(1), "*");

        eventually(() -> {
            var route = mq.admin().examineTopicRouteInfo("%RETRY%" + group).getQueueDatas().get(0);
            assertEquals(1, route.getReadQueueNums());
            assertEquals(READ_WRITE, route.getPerm());
        });
    }

    @Test
    void twoMembersShareTheQueuesAndOneTakesOverWhenTheOtherLeaves(Clients mq) throws Exception {
        String topic = mq.newTopic(4);
        String group = unique("billing");
        var stays = mq.join(group, consumer -> fromFirstOffset(consumer, topic));
        eventually(() -> assertEquals(Set.of(0, 1, 2, 3), stays.queueIds(topic)));
        var leaves = mq.join(group, consumer -> fromFirstOffset(consumer, topic));
        Wait.atMost(NOTICE_TIMEOUT).untilAsserted(() -> assertEquals(
                Set.of(Set.of(0, 1), Set.of(2, 3)),
                new HashSet<>(List.of(stays.queueIds(topic), leaves.queueIds(topic)))));
        assertEquals(Set.of(stays.clientId(), leaves.clientId()), mq.memberIds(group));

        var shared = numbered("shared", 40);
        mq.spread(topic, 4, shared);
        var staysGets = share(shared, stays.queueIds(topic));
        stays.awaitExactly(staysGets);
        leaves.awaitExactly(share(shared, leaves.queueIds(topic)));

        // With the offsets in place before the goodbye, the taker has no excuse for a repeat.
        for (int queueId : leaves.queueIds(topic)) {
            eventually(() -> assertEquals(10, mq.committed(group, queue(topic, queueId))));
        }
        leaves.leave();
        Wait.atMost(NOTICE_TIMEOUT).untilAsserted(() -> assertEquals(Set.of(0, 1, 2, 3), stays.queueIds(topic)));
        assertEquals(Set.of(stays.clientId()), mq.memberIds(group));

        var alone = numbered("alone", 40);
        mq.spread(topic, 4, alone);
        stays.awaitExactly(Stream.concat(staysGets.stream(), alone.stream()).toList());
    }

    @Test
    void broadcastGivesEveryMemberEveryMessage(Clients mq) throws Exception {
        String topic = mq.newTopic(2);
        String group = unique("caches");
        var members = new ArrayList<Member>();
        for (int i = 0; i < 2; i++) {
            members.add(mq.join(group, consumer -> {
                ClientLine.broadcast(consumer);
                fromFirstOffset(consumer, topic);
            }));
        }

        var sent = numbered("price", 20);
        mq.spread(topic, 2, sent);

        members.forEach(member -> member.awaitExactly(sent));
    }

    @Test
    void groupsDoNotTakeMessagesFromEachOther(Clients mq) throws Exception {
        String topic = mq.newTopic(2);
        var sent = numbered("order", 20);
        mq.spread(topic, 2, sent);

        mq.join(unique("billing"), topic, "*").awaitExactly(sent);
        mq.join(unique("shipping"), topic, "*").awaitExactly(sent);
    }

    @Test
    @TroupeOnly("RocketMQ gives half of each topic's queues to the member that does not read it")
    void membersWithNoTopicInCommonBothDrain(Clients mq) throws Exception {
        String orders = mq.newTopic(4);
        String refunds = mq.newTopic(4);
        String group = unique("billing");
        var ordersMember = mq.join(group, consumer -> fromFirstOffset(consumer, orders));
        eventually(() -> assertEquals(Set.of(0, 1, 2, 3), ordersMember.queueIds(orders)));
        var refundsMember = mq.join(group, consumer -> fromFirstOffset(consumer, refunds));
        eventually(() -> assertEquals(Set.of(0, 1, 2, 3), refundsMember.queueIds(refunds)));

        mq.spread(orders, 4, numbered("order", 40));
        mq.spread(refunds, 4, numbered("refund", 40));

        ordersMember.awaitExactly(numbered("order", 40));
        refundsMember.awaitExactly(numbered("refund", 40));
    }

    // On an empty queue the default, the last offset, would race with the test's first send.
    private static void fromFirstOffset(DefaultMQPushConsumer consumer, String topic) throws Exception {
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.subscribe(topic, "*");
    }

    /** Those of the bodies, spread over four queues, that went to the given ones. */
    private static List<String> share(List<String> spread, Set<Integer> queueIds) {
        return IntStream.range(0, spread.size()).filter(i -> queueIds.contains(i % 4)).mapToObj(spread::get).toList();
    }
}
