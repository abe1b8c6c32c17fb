package troupe.e2e;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static troupe.e2e.harness.Clients.TIMEOUT_MS;
import static troupe.e2e.harness.Clients.unique;

import java.util.Map;
import java.util.Set;
import org.apache.rocketmq.client.exception.MQClientException;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import troupe.e2e.harness.Clients;
import troupe.e2e.harness.ReplyCode;
import troupe.e2e.harness.Server;
import troupe.e2e.harness.SharedServer;

@ExtendWith(SharedServer.class)
class NameServerTest {
    @Test
    void routeNamesTheBrokerAndItsAddress(Clients mq) throws Exception {
        var route = mq.admin().examineTopicRouteInfo(mq.newTopic(3));

        assertEquals(1, route.getQueueDatas().size());
        assertEquals(Server.BROKER, route.getQueueDatas().get(0).getBrokerName());
        assertEquals(1, route.getBrokerDatas().size());
        var broker = route.getBrokerDatas().get(0);
        assertEquals(Server.CLUSTER, broker.getCluster());
        assertEquals(Server.BROKER, broker.getBrokerName());
        assertEquals(Map.of(0L, mq.server().brokerAddr()), broker.getBrokerAddrs());
    }

    @Test
    void unknownTopicHasNoRoute(Clients mq) {
        var refusal = assertThrows(MQClientException.class, () -> mq.admin().examineTopicRouteInfo(unique("unknown")));
        assertEquals(ReplyCode.TOPIC_NOT_EXIST, refusal.getResponseCode());
    }

    @Test
    void clusterInfoListsTheBroker(Clients mq) throws Exception {
        var info = mq.admin().examineBrokerClusterInfo();

        assertEquals(Map.of(Server.CLUSTER, Set.of(Server.BROKER)), info.getClusterAddrTable());
        assertEquals(Set.of(Server.BROKER), info.getBrokerAddrTable().keySet());
        assertEquals(
                Map.of(0L, mq.server().brokerAddr()),
                info.getBrokerAddrTable().get(Server.BROKER).getBrokerAddrs());
    }

    @ParameterizedTest
    @CsvSource({
        "TBW102, 8, 7",
        Server.BROKER + ", 1, 7",
        Server.CLUSTER + ", 16, 7",
        Server.CLUSTER + "_REPLY_TOPIC, 1, 6",
        "SCHEDULE_TOPIC_XXXX, 18, 6"
    })
    void systemTopicHasARoute(String topic, int queues, int perm, Clients mq) throws Exception {
        var route = mq.admin().examineTopicRouteInfo(topic).getQueueDatas().get(0);

        assertEquals(queues, route.getWriteQueueNums());
        assertEquals(perm, route.getPerm());
    }

    @Test
    void systemTopicListHasNoUserTopic(Clients mq) throws Exception {
        String orders = mq.newTopic(1);

        var system = mq.api().getSystemTopicList(TIMEOUT_MS).getTopicList();

        assertTrue(
                system.containsAll(Set.of(Server.CLUSTER, Server.BROKER, "TBW102", "SCHEDULE_TOPIC_XXXX")),
                system::toString);
        assertFalse(system.contains(orders));
    }

    @Test
    void keyValueConfigIsPutReplacedListedAndDeleted(Clients mq) throws Exception {
        var admin = mq.admin();
        String namespace = unique("shop");

        admin.createAndUpdateKvConfig(namespace, "region", "north");
        admin.createAndUpdateKvConfig(namespace, "region", "华东");
        admin.createAndUpdateKvConfig(namespace, "tier", "gold");
        assertEquals("华东", admin.getKVConfig(namespace, "region"));
        assertEquals(Map.of("region", "华东", "tier", "gold"), admin.getKVListByNamespace(namespace).getTable());

        admin.deleteKvConfig(namespace, "region");
        assertEquals(Map.of("tier", "gold"), admin.getKVListByNamespace(namespace).getTable());
        var gone = assertThrows(MQClientException.class, () -> admin.getKVConfig(namespace, "region"));
        assertEquals(ReplyCode.QUERY_NOT_FOUND, gone.getResponseCode());
    }
}
