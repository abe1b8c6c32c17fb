package troupe.e2e;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static troupe.e2e.harness.Clients.READ_WRITE;
import static troupe.e2e.harness.Clients.unique;
import static troupe.e2e.harness.Messages.bodies;
import static troupe.e2e.harness.Messages.message;
import static troupe.e2e.harness.Messages.queue;
import static troupe.e2e.harness.Wait.eventually;

import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.exception.MQClientException;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import troupe.e2e.harness.Clients;
import troupe.e2e.harness.Server;
import troupe.e2e.harness.SharedServer;

@ExtendWith(SharedServer.class)
class AutoCreateTest {
    @ParameterizedTest
    @CsvSource({"4, 4", "2, 2", "64, 8"})
    void firstSendCreatesTheTopicWithNoMoreQueuesThanTheTemplate(int asked, int created, Clients mq)
            throws Exception {
        String topic = unique("fresh");
        var producer = mq.newProducer(null, client -> client.setDefaultTopicQueueNums(asked));

        var sent = producer.send(message(topic, "first"));

        eventually(() -> {
            var route = mq.admin().examineTopicRouteInfo(topic).getQueueDatas().get(0);
            assertEquals(created, route.getReadQueueNums());
            assertEquals(created, route.getWriteQueueNums());
            assertEquals(READ_WRITE, route.getPerm());
        });
        assertEquals(List.of("first"), bodies(mq.read(sent.getMessageQueue(), 1)));
    }

    @Test
    void withAutoCreationOffOnlyCreatedTopicsTakeSends() throws Exception {
        try (var server = Server.start(Map.of("autoCreateTopicEnable", "false"));
                var mq = new Clients(server)) {
            var created = queue(mq.newTopic(1), 0);
            assertEquals(0, mq.fill(created, List.of("welcome")).get(0).getQueueOffset());

            var refusal = assertThrows(MQClientException.class, () -> mq.producer().send(message("unknown", "lost")));

            assertTrue(refusal.getMessage().contains("No route info of this topic"), refusal.getMessage());
            var topics = mq.admin().fetchAllTopicList().getTopicList();
            assertFalse(topics.contains("unknown") || topics.contains("TBW102"), topics::toString);
        }
    }
}
