package troupe.e2e;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static troupe.e2e.Mqadmin.mqadmin;
import static troupe.e2e.Mqadmin.mqadminFails;
import static troupe.e2e.harness.Clients.READ_WRITE;
import static troupe.e2e.harness.Clients.unique;
import static troupe.e2e.harness.Messages.bodies;
import static troupe.e2e.harness.Messages.numbered;
import static troupe.e2e.harness.Messages.queue;
import static troupe.e2e.harness.Server.BROKER;
import static troupe.e2e.harness.Server.CLUSTER;
import static troupe.e2e.harness.Wait.eventually;

import java.util.List;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.UtilAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import troupe.e2e.harness.Clients;
import troupe.e2e.harness.ReplyCode;
import troupe.e2e.harness.SharedServer;

@ExtendWith(SharedServer.class)
class MqadminTopicTest {
    @Test
    void updateTopicCreatesWhatTheListsAndTheRouteShow(Clients mq) throws Exception {
        String topic = unique("orders");

        mqadmin(mq, "updateTopic", "-c", CLUSTER, "-t", topic, "-r", 5, "-w", 3, "-p", 6)
                .has("create topic to " + mq.server().brokerAddr() + " success");

        awaitRoute(mq, topic, 5, 3, 6);
        mqadmin(mq, "topicList").hasRow(topic).hasRow("TBW102");
        assertEquals(List.of(CLUSTER), mqadmin(mq, "topicClusterList", "-t", topic).lines());
        mqadmin(mq, "topicRoute", "-t", topic, "-l")
                .hasRow(CLUSTER, BROKER, "{0=" + mq.server().brokerAddr() + "}", 5, 3, 6);
        mqadmin(mq, "topicRoute", "-t", topic).has("\"readQueueNums\":5").has(mq.server().brokerAddr());
    }

    @Test
    void updateTopicAddsQueuesAndKeepsMessages(Clients mq) throws Exception {
        String topic = mq.newTopic(1);
        mq.fill(queue(topic, 0), List.of("kept"));

        mqadmin(mq, "updateTopic", "-b", mq.server().brokerAddr(), "-t", topic, "-r", 4, "-w", 4);

        awaitRoute(mq, topic, 4, 4, 6);
        assertEquals(List.of("kept"), bodies(mq.read(queue(topic, 0), 1)));
    }

    @Test
    void updateTopicRefusesASystemTopic(Clients mq) throws Exception {
        mqadminFails(mq, "updateTopic", "-c", CLUSTER, "-t", "SCHEDULE_TOPIC_XXXX", "-r", 1, "-w", 1)
                .has("SCHEDULE_TOPIC_XXXX");

        awaitRoute(mq, "SCHEDULE_TOPIC_XXXX", 18, 18, 6);
    }

    @Test
    void updateTopicPermClosesATopicToSends(Clients mq) throws Exception {
        String topic = mq.newTopic(2);

        mqadmin(mq, "updateTopicPerm", "-c", CLUSTER, "-t", topic, "-p", 4).has("from 6 to 4");

        awaitRoute(mq, topic, 2, 2, 4);
    }

    @Test
    void topicStatusShowsEachQueue(Clients mq) throws Exception {
        String topic = mq.newTopic(3);
        mq.fill(queue(topic, 0), numbered("a", 5));
        mq.fill(queue(topic, 2), numbered("b", 2));
        String lastStored = UtilAll.timeMillisToHumanString2(mq.read(queue(topic, 0), 5).get(4).getStoreTimestamp());

        var status = mqadmin(mq, "topicStatus", "-t", topic);

        assertEquals(3, status.rows(BROKER).size(), status::toString);
        status.hasRow(BROKER, 0, 0, 5, lastStored).hasRow(BROKER, 2, 0, 2);
        assertEquals(List.of("0", "0"), status.after(BROKER, 1), "an empty queue has no time");
    }

    @Test
    void deleteTopicRemovesRouteAndMessages(Clients mq) throws Exception {
        String topic = mq.newTopic(1);
        mq.fill(queue(topic, 0), numbered("old", 3));

        mqadmin(mq, "deleteTopic", "-c", CLUSTER, "-t", topic).has("from NameServer success");

        assertEquals(List.of(), mqadmin(mq, "topicList").rows(topic));
        mqadminFails(mq, "topicRoute", "-t", topic).has("CODE: " + ReplyCode.TOPIC_NOT_EXIST);
        mq.putTopic(topic, 1, 1, READ_WRITE);
        mqadmin(mq, "topicStatus", "-t", topic).hasRow(BROKER, 0, 0, 0);
    }

    @Test
    void kvConfigIsUpdatedAndDeleted(Clients mq) throws Exception {
        String namespace = unique("shop");

        mqadmin(mq, "updateKvConfig", "-s", namespace, "-k", "region", "-v", "华东").has("success");
        assertEquals("华东", mq.admin().getKVConfig(namespace, "region"));

        mqadmin(mq, "deleteKvConfig", "-s", namespace, "-k", "region").has("success");
        var gone = assertThrows(MQClientException.class, () -> mq.admin().getKVConfig(namespace, "region"));
        assertEquals(ReplyCode.QUERY_NOT_FOUND, gone.getResponseCode());
    }

    @Test
    void unknownCommandCountsAsAFailure(Clients mq) throws Exception {
        mqadminFails(mq, "topicLost").has("topicLost");
    }

    private static void awaitRoute(Clients mq, String topic, int readQueues, int writeQueues, int perm) {
        eventually(() -> {
            var route = mq.admin().examineTopicRouteInfo(topic).getQueueDatas().get(0);
            assertEquals(
                    List.of(readQueues, writeQueues, perm),
                    List.of(route.getReadQueueNums(), route.getWriteQueueNums(), route.getPerm()));
        });
    }
}
