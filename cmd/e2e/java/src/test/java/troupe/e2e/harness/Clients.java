package troupe.e2e.harness;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static troupe.e2e.harness.Messages.message;
import static troupe.e2e.harness.Messages.queue;
import static troupe.e2e.harness.Wait.eventually;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.client.impl.CommunicationMode;
import org.apache.rocketmq.client.impl.MQClientAPIImpl;
import org.apache.rocketmq.client.impl.MQClientManager;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.constant.PermName;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.common.sysflag.PullSysFlag;
import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/**
 * One test's clients of one server. Each has a client id and connections of its own, as if it were
 * a separate process, and all are shut down on close. Use it from the test's thread only.
 */
@SuppressWarnings("deprecation") // DefaultMQPullConsumer is the only client that shows single pulls
public final class Clients implements AutoCloseable {
    public static final int TIMEOUT_MS = 15_000;
    public static final int READ_WRITE = PermName.PERM_READ | PermName.PERM_WRITE;

    // Differs between runs because broadcast offsets outlive a run, in files named by client and group.
    private static final AtomicLong NEXT_NAME = new AtomicLong(System.currentTimeMillis());

    /** Changes a client before it starts. */
    public interface Setup<T> {
        void apply(T client) throws Exception;
    }

    private final Server server;
    private final List<Runnable> shutdowns = new ArrayList<>();
    private DefaultMQAdminExt admin;
    private DefaultMQProducer producer;
    private DefaultMQPullConsumer reader;

    public Clients(Server server) {
        this.server = server;
    }

    /** A name for a topic or group that no other test uses. */
    public static String unique(String prefix) {
        return prefix + "-" + Long.toString(NEXT_NAME.incrementAndGet(), 36);
    }

    public Server server() {
        return server;
    }

    /** Points a client that has not started at the server, and has it shut down on close. */
    public <T extends ClientConfig> T adopt(T client, Runnable shutdown) {
        client.setNamesrvAddr(server.namesrvAddr());
        client.setClientIP(Server.HOST);
        client.setInstanceName(unique("client"));
        client.setPollNameServerInterval(1_000);
        client.setHeartbeatBrokerInterval(1_000);
        client.setPersistConsumerOffsetInterval(200);
        client.setMqClientApiTimeout(TIMEOUT_MS);
        shutdowns.add(shutdown);
        return client;
    }

    public DefaultMQAdminExt admin() throws Exception {
        if (admin == null) {
            admin = new DefaultMQAdminExt(unique("admin"), TIMEOUT_MS);
            adopt(admin, admin::shutdown).start();
        }
        return admin;
    }

    /** The client's lower layer, for requests that it has no public call for. */
    public MQClientAPIImpl api() throws Exception {
        return MQClientManager.getInstance().getOrCreateMQClientInstance(admin()).getMQClientAPIImpl();
    }

    /** Sends the broker a request with just these fields, and returns its reply. */
    public RemotingCommand request(int code, Map<String, ?> fields) throws Exception {
        return request(code, fields, null);
    }

    public RemotingCommand request(int code, Map<String, ?> fields, byte[] body) throws Exception {
        var request = RemotingCommand.createRequestCommand(code, null);
        request.setBody(body);
        fields.forEach((name, value) -> request.addExtField(name, value.toString()));
        return api().getRemotingClient().invokeSync(server.brokerAddr(), request, TIMEOUT_MS);
    }

    public DefaultMQProducer producer() throws Exception {
        if (producer == null) {
            producer = newProducer(null, client -> {});
        }
        return producer;
    }

    /** The producer never repeats a send, so that no failure is hidden. The hook may be null. */
    public DefaultMQProducer newProducer(RPCHook hook, Setup<DefaultMQProducer> setup) throws Exception {
        return start(new DefaultMQProducer(unique("producers"), hook), setup);
    }

    public <T extends DefaultMQProducer> T start(T client, Setup<T> setup) throws Exception {
        adopt(client, client::shutdown);
        client.setSendMsgTimeout(TIMEOUT_MS);
        client.setRetryTimesWhenSendFailed(0);
        client.setRetryTimesWhenSendAsyncFailed(0);
        setup.apply(client);
        client.start();
        return client;
    }

    /** Has the producer find the topic's broker, and waits until that has had its heartbeat. */
    public void awaitOnline(DefaultMQProducer client, String topic) {
        eventually(() -> {
            client.getDefaultMQProducerImpl().getmQClientFactory().updateTopicRouteInfoFromNameServer(topic);
            var known = admin().examineProducerConnectionInfo(client.getProducerGroup(), topic).getConnectionSet();
            assertTrue(known.stream().anyMatch(connection -> connection.getClientId().equals(client.buildMQClientId())));
        });
    }

    public DefaultMQPullConsumer reader() throws Exception {
        if (reader == null) {
            reader = newPullConsumer(unique("readers"), null);
        }
        return reader;
    }

    public DefaultMQPullConsumer newPullConsumer(String group, RPCHook hook) throws Exception {
        var client = new DefaultMQPullConsumer(group, hook);
        adopt(client, client::shutdown).start();
        return client;
    }

    public DefaultLitePullConsumer newLitePullConsumer(String group, Setup<DefaultLitePullConsumer> setup)
            throws Exception {
        var client = new DefaultLitePullConsumer(group);
        setup.apply(adopt(client, client::shutdown));
        client.start();
        return client;
    }

    public Member join(String group, String topic, String tagExpression) throws Exception {
        return join(group, consumer -> consumer.subscribe(topic, tagExpression));
    }

    /** Starts a push consumer, which the setup must subscribe. */
    public Member join(String group, Setup<DefaultMQPushConsumer> setup) throws Exception {
        return join(new DefaultMQPushConsumer(group), setup);
    }

    public Member join(DefaultMQPushConsumer client, Setup<DefaultMQPushConsumer> setup) throws Exception {
        adopt(client, client::shutdown);
        client.setAwaitTerminationMillisWhenShutdown(TIMEOUT_MS);
        var member = new Member(client);
        setup.apply(client);
        client.start();
        return member;
    }

    public String newTopic(int queues) throws Exception {
        String topic = unique("topic");
        putTopic(topic, queues, queues, READ_WRITE);
        return topic;
    }

    /** Creates or updates a topic, and waits until its route shows these values. */
    public void putTopic(String topic, int readQueues, int writeQueues, int perm) throws Exception {
        admin().createAndUpdateTopicConfig(server.brokerAddr(), new TopicConfig(topic, readQueues, writeQueues, perm));
        eventually(() -> {
            var route = admin().examineTopicRouteInfo(topic).getQueueDatas().get(0);
            assertEquals(
                    List.of(readQueues, writeQueues, perm),
                    List.of(route.getReadQueueNums(), route.getWriteQueueNums(), route.getPerm()));
        });
    }

    /** Sends the bodies to one queue in order, and waits until the last can be read. */
    public List<SendResult> fill(MessageQueue queue, List<String> bodies) throws Exception {
        var results = new ArrayList<SendResult>();
        for (String body : bodies) {
            var result = producer().send(message(queue.getTopic(), body), queue);
            assertEquals(SendStatus.SEND_OK, result.getSendStatus());
            results.add(result);
        }
        long end = results.get(results.size() - 1).getQueueOffset() + 1;
        eventually(() -> assertEquals(end, admin().maxOffset(queue)));
        return results;
    }

    /** Sends the bodies to the topic's first queues in turn. */
    public void spread(String topic, int queues, List<String> bodies) throws Exception {
        for (int i = 0; i < bodies.size(); i++) {
            var result = producer().send(message(topic, bodies.get(i)), queue(topic, i % queues));
            assertEquals(SendStatus.SEND_OK, result.getSendStatus());
        }
    }

    /** Waits until the queue holds exactly this many messages, and returns them. */
    public List<MessageExt> read(MessageQueue queue, long count) throws Exception {
        eventually(() -> assertEquals(count, admin().maxOffset(queue), "max offset of " + queue));
        var messages = new ArrayList<MessageExt>();
        for (long offset = 0; offset < count; ) {
            var result = reader().pull(queue, "*", offset, 32);
            assertEquals(PullStatus.FOUND, result.getPullStatus(), "pull of " + queue + " at " + offset);
            messages.addAll(result.getMsgFoundList());
            offset = result.getNextBeginOffset();
        }
        assertEquals(count, messages.size(), "messages in " + queue);
        return messages;
    }

    /** Commits for the group without joining it, and returns once the broker has answered. */
    public void commit(String group, MessageQueue queue, long offset) throws Exception {
        // RocketMQ 5 takes offsets only for a group that it has met.
        var pull = ClientLine.pullHeader();
        pull.setConsumerGroup(group);
        pull.setTopic(queue.getTopic());
        pull.setQueueId(queue.getQueueId());
        pull.setQueueOffset(0L);
        pull.setMaxMsgNums(1);
        pull.setSysFlag(PullSysFlag.buildSysFlag(false, false, true, false));
        pull.setCommitOffset(0L);
        pull.setSuspendTimeoutMillis(0L);
        pull.setSubscription("*");
        pull.setSubVersion(0L);
        pull.setExpressionType("TAG");
        api().pullMessage(server.brokerAddr(), pull, TIMEOUT_MS, CommunicationMode.SYNC, null);

        admin().updateConsumeOffset(server.brokerAddr(), group, queue, offset);
    }

    /** What the broker answers when asked for the group's offset. */
    public long committed(String group, MessageQueue queue) throws Exception {
        var query = ClientLine.offsetQueryHeader();
        query.setConsumerGroup(group);
        query.setTopic(queue.getTopic());
        query.setQueueId(queue.getQueueId());
        return api().queryConsumerOffset(server.brokerAddr(), query, TIMEOUT_MS);
    }

    /** Asks for the queues' locks in that client's name, and returns those granted. */
    public Set<MessageQueue> lock(String group, String clientId, MessageQueue... queues) throws Exception {
        var body = ClientLine.lockBody();
        body.setConsumerGroup(group);
        body.setClientId(clientId);
        body.getMqSet().addAll(List.of(queues));
        return api().lockBatchMQ(server.brokerAddr(), body, TIMEOUT_MS);
    }

    public void unlock(String group, String clientId, MessageQueue queue) throws Exception {
        var body = ClientLine.unlockBody();
        body.setConsumerGroup(group);
        body.setClientId(clientId);
        body.getMqSet().add(queue);
        api().unlockBatchMQ(server.brokerAddr(), body, TIMEOUT_MS, false);
    }

    /** Has the broker retry a message for the group at a delay level, as a consumer does when its listener fails. */
    public void sendBack(String group, MessageExt message, int delayLevel) throws Exception {
        var reply = request(RequestCode.SEND_BACK, Map.of(
                "group", group,
                "offset", message.getCommitLogOffset(),
                "delayLevel", delayLevel,
                "originTopic", message.getTopic(),
                "originMsgId", message.getMsgId()));
        assertEquals(ReplyCode.SUCCESS, reply.getCode(), reply.getRemark());
    }

    public Set<String> memberIds(String group) throws Exception {
        return Set.copyOf(api().getConsumerIdListByGroup(server.brokerAddr(), group, TIMEOUT_MS));
    }

    // All at once, since a 5.x client often takes 3 s to stop its idle event thread.
    @Override
    public void close() {
        shutdowns.stream()
                .map(shutdown -> CompletableFuture.runAsync(shutdown, task -> new Thread(task).start()))
                .toList()
                .forEach(CompletableFuture::join);
    }
}
