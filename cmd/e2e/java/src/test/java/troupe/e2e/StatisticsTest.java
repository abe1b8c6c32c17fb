package troupe.e2e;

import static java.util.stream.Collectors.toMap;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static troupe.e2e.harness.Clients.TIMEOUT_MS;
import static troupe.e2e.harness.Clients.unique;
import static troupe.e2e.harness.Messages.body;
import static troupe.e2e.harness.Messages.numbered;
import static troupe.e2e.harness.Messages.queue;
import static troupe.e2e.harness.Messages.retries;
import static troupe.e2e.harness.Wait.eventually;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.MQVersion;
import org.apache.rocketmq.remoting.protocol.LanguageCode;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import troupe.e2e.harness.Attempts;
import troupe.e2e.harness.Clients;
import troupe.e2e.harness.ReplyCode;
import troupe.e2e.harness.Server;
import troupe.e2e.harness.SharedServer;
import troupe.e2e.harness.TroupeOnly;

@ExtendWith(SharedServer.class)
class StatisticsTest {
    @Test
    void topicStatisticsGiveEachQueuesRangeAndLastStoreTime(Clients mq) throws Exception {
        String topic = mq.newTopic(2);
        mq.fill(queue(topic, 0), numbered("order", 3));
        long lastMs = mq.read(queue(topic, 0), 3).get(2).getStoreTimestamp();

        var got = mq.admin().examineTopicStats(topic).getOffsetTable().entrySet().stream().collect(toMap(
                Map.Entry::getKey,
                e -> List.of(e.getValue().getMinOffset(), e.getValue().getMaxOffset(), e.getValue().getLastUpdateTimestamp())));

        assertEquals(Map.of(queue(topic, 0), List.of(0L, 3L, lastMs), queue(topic, 1), List.of(0L, 0L, 0L)), got);
    }

    @Test
    void progressGivesTheLagAndTheTimeOfTheLastConsumed(Clients mq) throws Exception {
        var queue = queue(mq.newTopic(1), 0);
        String group = unique("billing");
        mq.fill(queue, numbered("order", 10));
        mq.commit(group, queue, 4);

        var stats = mq.api().getConsumeStats(mq.server().brokerAddr(), group, TIMEOUT_MS);

        var progress = stats.getOffsetTable().get(queue);
        assertEquals(
                List.of(10L, 4L, mq.read(queue, 10).get(3).getStoreTimestamp()),
                List.of(progress.getBrokerOffset(), progress.getConsumerOffset(), progress.getLastTimestamp()));
        assertEquals(6, stats.computeTotalDiff());
        assertEquals(Set.of(group), mq.admin().queryTopicConsumeByWho(queue.getTopic()).getGroupList());
    }

    @Test
    @TroupeOnly("RocketMQ shows a lag of -97")
    void lagIsNeverNegative(Clients mq) throws Exception {
        var queue = queue(mq.newTopic(1), 0);
        String group = unique("billing");
        mq.fill(queue, numbered("order", 3));

        mq.commit(group, queue, 100);

        var progress = mq.api().getConsumeStats(mq.server().brokerAddr(), group, TIMEOUT_MS).getOffsetTable().get(queue);
        assertEquals(List.of(3L, 3L), List.of(progress.getBrokerOffset(), progress.getConsumerOffset()));
    }

    @Test
    void ratesAndTotalsCountMessagesSentAndPulled(Clients mq) throws Exception {
        String broker = mq.server().brokerAddr();
        String topic = mq.newTopic(2);
        String group = unique("billing");
        var before = mq.admin().fetchBrokerRuntimeStats(broker).getTable();

        mq.spread(topic, 2, numbered("order", 20));
        mq.join(group, topic, "*").awaitExactly(numbered("order", 20));

        Map.of("TOPIC_PUT_NUMS", topic, "GROUP_GET_NUMS", topic + "@" + group).forEach((name, key) -> eventually(() -> {
            var minute = mq.admin().viewBrokerStatsData(broker, name, key).getStatsMinute();
            assertEquals(20, minute.getSum(), name);
            assertTrue(minute.getTps() > 0, name);
        }));
        var after = mq.admin().fetchBrokerRuntimeStats(broker).getTable();
        for (String total : List.of("msgPutTotalTodayNow", "msgGetTotalTodayNow")) {
            long grown = Long.parseLong(after.get(total)) - Long.parseLong(before.get(total));
            assertTrue(grown >= 20, total + " grew by " + grown); // other tests add to it
        }
    }

    @Test
    void connectionsShowWhoIsOnline(Clients mq) throws Exception {
        String topic = mq.newTopic(1);
        String group = unique("billing");
        var member = mq.join(group, topic, "paid || shipped");
        member.awaitQueueOf(retries(group).getTopic());

        var info = mq.admin().examineConsumerConnectionInfo(group);

        assertEquals(
                List.of(List.of(member.clientId(), LanguageCode.JAVA, MQVersion.CURRENT_VERSION, Server.HOST)),
                info.getConnectionSet().stream()
                        .map(c -> List.of(c.getClientId(), c.getLanguage(), c.getVersion(), c.getClientAddr().split(":")[0]))
                        .toList());
        assertEquals(
                List.of("CONSUME_PASSIVELY", "CLUSTERING", "CONSUME_FROM_LAST_OFFSET"),
                List.of(info.getConsumeType().name(), info.getMessageModel().name(), info.getConsumeFromWhere().name()));
        assertEquals(Set.of("paid", "shipped"), info.getSubscriptionTable().get(topic).getTagsSet());

        member.leave();
        eventually(() -> assertEquals(
                ReplyCode.CONSUMER_NOT_ONLINE,
                assertThrows(MQBrokerException.class, () -> mq.admin().examineConsumerConnectionInfo(group)).getResponseCode()));
    }

    @Test
    void consumerReportsItsStateThroughTheBroker(Clients mq) throws Exception {
        var queue = queue(mq.newTopic(1), 0);
        String group = unique("billing");
        mq.fill(queue, numbered("order", 3));
        var member = mq.join(group, queue.getTopic(), "*");
        member.awaitQueueOf(retries(group).getTopic());
        eventually(() -> assertEquals(3, mq.committed(group, queue)));

        var info = mq.admin().getConsumerRunningInfo(group, member.clientId(), false);

        assertEquals(group, info.getProperties().get("consumerGroup"));
        assertEquals(3, info.getMqTable().get(queue).getCommitOffset());
        assertEquals(
                Map.of(member.clientId(), Map.of(queue, 3L)),
                mq.admin().getConsumeStatus(queue.getTopic(), group, ""));
        assertThrows(MQClientException.class, () -> mq.admin().getConsumerRunningInfo(group, "nobody", false));
    }

    @Test
    void consumeDirectlyRunsTheListenerAndMovesNoOffset(Clients mq) throws Exception {
        var queue = queue(mq.newTopic(1), 0);
        String group = unique("billing");
        var sent = mq.fill(queue, List.of("good", "poison"));
        mq.commit(group, queue, 2);
        var attempts = new Attempts(message -> body(message).equals("poison"));
        var member = mq.join(group, consumer -> attempts.listenConcurrently(consumer, queue.getTopic()));
        member.awaitQueueOf(queue.getTopic());

        var results = new ArrayList<String>();
        for (var message : sent) {
            results.add(mq.admin()
                    .consumeMessageDirectly(group, member.clientId(), queue.getTopic(), message.getOffsetMsgId())
                    .getConsumeResult()
                    .name());
        }

        assertEquals(List.of("CR_SUCCESS", "CR_LATER"), results);
        assertEquals(List.of("good/0", "poison/0"), attempts.log());
        assertEquals(2, mq.committed(group, queue));
    }
}
