package troupe.e2e.harness;

import java.util.List;
import java.util.Set;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.protocol.body.LockBatchRequestBody;
import org.apache.rocketmq.remoting.protocol.body.UnlockBatchRequestBody;
import org.apache.rocketmq.remoting.protocol.header.PullMessageRequestHeader;
import org.apache.rocketmq.remoting.protocol.header.QueryConsumerOffsetRequestHeader;
import org.apache.rocketmq.remoting.protocol.heartbeat.MessageModel;
import org.apache.rocketmq.remoting.protocol.subscription.SubscriptionGroupConfig;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** The calls that 4.9 and 5.x spell differently, as 5.x spells them. */
public final class ClientLine {
    private ClientLine() {}

    public static void broadcast(DefaultMQPushConsumer consumer) {
        consumer.setMessageModel(MessageModel.BROADCASTING);
    }

    public static void compress(DefaultMQProducer producer, CompressionType type) {
        producer.setCompressType(type);
    }

    public static void deleteTopic(DefaultMQAdminExt admin, Server server, String topic) throws Exception {
        admin.deleteTopicInBroker(Set.of(server.brokerAddr()), topic);
        admin.deleteTopicInNameServer(Set.of(server.namesrvAddr()), Server.CLUSTER, topic);
    }

    public static List<MessageExt> findByUniqueId(DefaultMQAdminExt admin, String topic, String id) throws Exception {
        return admin.queryMessageByUniqKey(Server.CLUSTER, topic, id, 32, 0, Long.MAX_VALUE).getMessageList();
    }

    public static SubscriptionGroupConfig groupConfig(String group) {
        var config = new SubscriptionGroupConfig();
        config.setGroupName(group);
        return config;
    }

    static LockBatchRequestBody lockBody() {
        return new LockBatchRequestBody();
    }

    static UnlockBatchRequestBody unlockBody() {
        return new UnlockBatchRequestBody();
    }

    static PullMessageRequestHeader pullHeader() {
        return new PullMessageRequestHeader();
    }

    static QueryConsumerOffsetRequestHeader offsetQueryHeader() {
        return new QueryConsumerOffsetRequestHeader();
    }
}
