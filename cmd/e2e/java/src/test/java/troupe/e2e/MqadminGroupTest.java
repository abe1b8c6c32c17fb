package troupe.e2e;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static troupe.e2e.Mqadmin.IS_5;
import static troupe.e2e.Mqadmin.VERSION;
import static troupe.e2e.Mqadmin.mqadmin;
import static troupe.e2e.Mqadmin.mqadminFails;
import static troupe.e2e.MqadminOutput.row;
import static troupe.e2e.harness.Clients.READ_WRITE;
import static troupe.e2e.harness.Clients.TIMEOUT_MS;
import static troupe.e2e.harness.Clients.unique;
import static troupe.e2e.harness.Messages.bodies;
import static troupe.e2e.harness.Messages.message;
import static troupe.e2e.harness.Messages.numbered;
import static troupe.e2e.harness.Messages.queue;
import static troupe.e2e.harness.Server.BROKER;
import static troupe.e2e.harness.Server.CLUSTER;
import static troupe.e2e.harness.Server.HOST;
import static troupe.e2e.harness.Wait.eventually;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.common.UtilAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import troupe.e2e.harness.Clients;
import troupe.e2e.harness.Member;
import troupe.e2e.harness.ReplyCode;
import troupe.e2e.harness.SharedServer;
import troupe.e2e.harness.TroupeOnly;

@ExtendWith(SharedServer.class)
class MqadminGroupTest {
    private final String group = unique("billing");

    @Test
    void updateSubGroupSetsWhatGetConsumerConfigShows(Clients mq) throws Exception {
        mqadmin(mq, "updateSubGroup", "-c", CLUSTER, "-g", group, "-r", 5, "-q", 2, "-d", true, "-a", false, "-w", 3)
                .has("create subscription group to " + mq.server().brokerAddr() + " success");

        var config = mqadmin(mq, "getConsumerConfig", "-g", group).has(CLUSTER + ":" + BROKER);

        Map.of(
                        "groupName", group,
                        "consumeEnable", "true",
                        "consumeFromMinEnable", "false",
                        "consumeBroadcastEnable", "true",
                        "retryQueueNums", "2",
                        "retryMaxTimes", "5",
                        "whichBrokerWhenConsumeSlowly", "3",
                        "notifyConsumerIdsChangedEnable", "false")
                .forEach((name, value) -> assertEquals(value, config.value(name), name));
    }

    @Test
    @SuppressWarnings("deprecation") // DefaultMQPullConsumer is the only client that shows single pulls
    void updateSubGroupStopsAndResumesConsumption(Clients mq) throws Exception {
        var queue = queue(mq.newTopic(1), 0);
        mq.fill(queue, List.of("waiting"));
        var consumer = mq.newPullConsumer(group, null);

        mqadmin(mq, "updateSubGroup", "-c", CLUSTER, "-g", group, "-s", false);
        var refusal = assertThrows(MQBrokerException.class, () -> consumer.pull(queue, "*", 0, 1));
        assertEquals(ReplyCode.NO_PERMISSION, refusal.getResponseCode());

        mqadmin(mq, "updateSubGroup", "-c", CLUSTER, "-g", group, "-s", true);
        assertEquals(List.of("waiting"), bodies(consumer.pull(queue, "*", 0, 1).getMsgFoundList()));
    }

    @Test
    @TroupeOnly("RocketMQ 5 does this for its own mqadmin, but still has the group after 4.9's")
    void deleteSubGroupRemovesTheGroupItsOffsetsAndItsRetryTopic(Clients mq) throws Exception {
        String topic = mq.newTopic(1);
        mq.fill(queue(topic, 0), numbered("order", 3));
        mq.commit(group, queue(topic, 0), 3);
        mq.putTopic("%RETRY%" + group, 1, 1, READ_WRITE);

        mqadmin(mq, "deleteSubGroup", "-c", CLUSTER, "-g", group, "-r", true).has("success");

        var groups = mq.admin().getAllSubscriptionGroup(mq.server().brokerAddr(), TIMEOUT_MS);
        assertFalse(groups.getSubscriptionGroupTable().containsKey(group));
        assertEquals(Set.of(), mq.admin().queryTopicConsumeByWho(topic).getGroupList());
        assertEquals(List.of(), mqadmin(mq, "topicList").rows("%RETRY%" + group));
    }

    @Test
    void consumerProgressShowsTheLagOfAGroupThatLeft(Clients mq) throws Exception {
        String topic = mq.newTopic(2);
        mq.spread(topic, 2, numbered("read", 5));
        var member = join(mq, topic, "*");
        eventually(() -> assertEquals(5, mq.committed(group, queue(topic, 0)) + mq.committed(group, queue(topic, 1))));
        mqadmin(mq, "consumerProgress", "-g", group, "-s", true)
                .hasRow(topic, BROKER, 0, 3, 3, HOST, 0)
                .hasRow(topic, BROKER, 1, 2, 2, HOST, 0);
        member.leave();
        mq.fill(queue(topic, 0), numbered("unread", 4));
        long lastRead = mq.read(queue(topic, 0), 7).get(2).getStoreTimestamp();

        var progress = mqadmin(mq, "consumerProgress", "-g", group);

        progress.hasRow(topic, BROKER, 1, 2, 2, 0);
        String rest = row(progress.after(topic, BROKER, 0, 7, 3, 4).toArray());
        assertTrue(rest.endsWith(UtilAll.timeMillisToHumanString2(lastRead).split(",")[0]), progress::toString);
        assertEquals("4", progress.value(IS_5 ? "Consume Diff Total" : "Diff Total"));
    }

    @Test
    void consumerConnectionListsMembersAndSubscriptions(Clients mq) throws Exception {
        String topic = mq.newTopic(2);
        var members = List.of(join(mq, topic, "paid || sent"), join(mq, topic, "paid || sent"));
        eventually(() -> assertEquals(2, mq.memberIds(group).size()));

        var connections = mqadmin(mq, "consumerConnection", "-g", group);

        for (Member member : members) {
            assertConnection(connections, member.clientId());
        }
        connections.has("paid || sent").has(topic).has("%RETRY%" + group);
        assertEquals("CONSUME_PASSIVELY", connections.value("ConsumeType"));
        assertEquals("CLUSTERING", connections.value("MessageModel"));
        assertEquals("CONSUME_FROM_LAST_OFFSET", connections.value("ConsumeFromWhere"));

        members.forEach(Member::leave);
        eventually(() -> assertThrows(Exception.class, () -> mq.admin().examineConsumerConnectionInfo(group)));
        mqadminFails(mq, "consumerConnection", "-g", group).has("CODE: 206");
    }

    @Test
    void producerConnectionListsTheGroupsProducers(Clients mq) throws Exception {
        String topic = mq.newTopic(1);
        var producer = mq.producer();
        producer.send(message(topic, "hello"));
        String producers = producer.getProducerGroup();
        eventually(() -> mq.admin().examineProducerConnectionInfo(producers, topic));

        assertConnection(mqadmin(mq, "producerConnection", "-g", producers, "-t", topic), producer.buildMQClientId());
        mqadminFails(mq, "producerConnection", "-g", unique("nobody"), "-t", topic).has("CODE: 1 ");
    }

    @Test
    void consumerStatusAsksTheConsumerItself(Clients mq) throws Exception {
        String topic = mq.newTopic(1);
        mq.fill(queue(topic, 0), numbered("order", 3));
        var member = join(mq, topic, "*");
        eventually(() -> assertEquals(3, mq.committed(group, queue(topic, 0))));

        var status = mqadmin(mq, "consumerStatus", "-g", group, "-i", member.clientId());
        assertEquals(group, status.value("consumerGroup"));
        assertEquals(VERSION, status.value("PROP_CLIENT_VERSION"));
        status.hasRow(topic, BROKER, 0, 3);

        var summary = mqadmin(mq, "consumerStatus", "-g", group).has("Rebalance OK");
        var files = summary.matches("(\\d+/\\S+)");
        assertEquals(1, files.size(), summary::toString);
        assertTrue(Files.readString(Path.of(files.get(0))).contains(topic));
    }

    /** Returns once the retry topic has a route, by which mqadmin finds a group's brokers. */
    private Member join(Clients mq, String topic, String tags) throws Exception {
        var member = mq.join(group, topic, tags);
        eventually(() -> mq.admin().examineTopicRouteInfo("%RETRY%" + group));
        return member;
    }

    private static void assertConnection(MqadminOutput output, String clientId) {
        assertEquals(
                List.of(VERSION), output.matches(clientId + " +" + HOST + ":\\d+ +JAVA +(\\S+)"), output::toString);
    }
}
