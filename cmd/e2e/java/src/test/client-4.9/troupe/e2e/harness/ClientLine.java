package troupe.e2e.harness;

import java.util.Set;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.common.protocol.header.PullMessageRequestHeader;
import org.apache.rocketmq.common.protocol.header.QueryConsumerOffsetRequestHeader;
import org.apache.rocketmq.common.protocol.heartbeat.MessageModel;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** The calls that 4.9 and 5.x spell differently, as 4.9 spells them. */
public final class ClientLine {
    private ClientLine() {}

    public static void broadcast(DefaultMQPushConsumer consumer) {
        consumer.setMessageModel(MessageModel.BROADCASTING);
    }

    public static void deleteTopic(DefaultMQAdminExt admin, Server server, String topic) throws Exception {
        admin.deleteTopicInBroker(Set.of(server.brokerAddr()), topic);
        admin.deleteTopicInNameServer(Set.of(server.namesrvAddr()), topic, Server.CLUSTER);
    }

    static PullMessageRequestHeader pullHeader() {
        return new PullMessageRequestHeader();
    }

    static QueryConsumerOffsetRequestHeader offsetQueryHeader() {
        return new QueryConsumerOffsetRequestHeader();
    }
}
