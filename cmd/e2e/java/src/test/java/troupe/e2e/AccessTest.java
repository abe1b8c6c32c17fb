package troupe.e2e;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static troupe.e2e.harness.Clients.TIMEOUT_MS;
import static troupe.e2e.harness.Clients.unique;
import static troupe.e2e.harness.Messages.bodies;
import static troupe.e2e.harness.Messages.body;
import static troupe.e2e.harness.Messages.message;
import static troupe.e2e.harness.Messages.queue;
import static troupe.e2e.harness.Wait.eventually;

import java.nio.file.Files;
import java.nio.file.Path;
import java.security.KeyStore;
import java.util.Base64;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.function.Executable;
import org.junit.jupiter.api.io.TempDir;
import troupe.e2e.harness.ClientLine;
import troupe.e2e.harness.Clients;
import troupe.e2e.harness.Server;
import troupe.e2e.harness.TroupeOnly;

@TroupeOnly("5.3.3 takes no notice of aclEnable, and 4.9 checks no batch")
class AccessTest {
    private static final int NO_PERMISSION = 16;
    private static final RPCHook SHOP = new AclClientRPCHook(new SessionCredentials("shop-app", "20240131", "a token"));
    private static final RPCHook OPERATOR = new AclClientRPCHook(new SessionCredentials("operator", "the-operator's"));
    private static final String ACCOUNTS = """
            accounts:
              - accessKey: shop-app
                secretKey: 20240131
                whiteRemoteAddress:
                topicPerms: [orders=PUB|SUB, receipts=PUB|SUB]
                groupPerms: [billing=SUB]
              - accessKey: operator
                secretKey: the-operator's
                admin: true
            """;

    private static Server server;

    @BeforeAll
    static void start(@TempDir Path dir) throws Exception {
        writeCertificate(dir);
        server = Server.start(Map.of(
                "aclEnable", "true", "aclConfigFile", Files.writeString(dir.resolve("plain_acl.yml"), ACCOUNTS).toString(),
                "tls.server.mode", "enforcing",
                "tls.server.certPath", dir.resolve("cert.pem").toString(), "tls.server.keyPath", dir.resolve("key.pem").toString(),
                "messageDelayLevel", "1s", "transactionTimeOut", "300", "transactionCheckInterval", "1000", "transactionCheckMax", "1000"));
        try (var mq = new Clients(server)) {
            var operator = admin(mq, OPERATOR);
            for (String topic : List.of("orders", "receipts", "payroll", "%RETRY%billing")) {
                operator.createAndUpdateTopicConfig(server.brokerAddr(), new TopicConfig(topic, 1, 1, Clients.READ_WRITE));
            }
        }
    }

    @AfterAll
    static void stop() throws Exception {
        server.close();
    }

    @Test
    void signedClientsSendTransactConsumeAndRetry() throws Exception {
        try (var mq = new Clients(server)) {
            var shop = producer(mq, SHOP);
            shop.send(message("orders", "fails once"));
            shop.send(List.of(message("orders", "één"), message("orders", "two")));
            var transactor = mq.start(new TransactionMQProducer(unique("checkout"), SHOP), client -> {
                client.setUseTLS(true);
                client.setTransactionListener(new CommitWhenAsked());
            });
            transactor.sendMessageInTransaction(message("orders", "checked"), null);

            var received = new CopyOnWriteArrayList<MessageExt>();
            mq.join(new DefaultMQPushConsumer("billing", SHOP, new AllocateMessageQueueAveragely()), consumer -> {
                consumer.setUseTLS(true);
                consumer.subscribe("orders", "*");
                consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
                    var first = messages.get(0);
                    received.add(first);
                    return body(first).equals("fails once") && first.getReconsumeTimes() == 0
                            ? ConsumeConcurrentlyStatus.RECONSUME_LATER
                            : ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
                });
            }).awaitQueueOf("orders");
            eventually(() -> assertEquals(
                    List.of("checked", "fails once", "fails once", "two", "één"), bodies(received).stream().sorted().toList()));
        }
    }

    @Test
    void signedLookUpFindsAMessage() throws Exception {
        try (var mq = new Clients(server)) {
            String id = producer(mq, SHOP).send(message("receipts", "paid")).getMsgId();
            var operator = admin(mq, OPERATOR);
            eventually(() -> assertEquals(List.of("paid"), bodies(ClientLine.findByUniqueId(operator, "receipts", id))));
        }
    }

    @Test
    void whatAnAccountLacksIsRefused() throws Exception {
        try (var mq = new Clients(server)) {
            var shop = producer(mq, SHOP);
            var wrongSecret = new AclClientRPCHook(new SessionCredentials("shop-app", "20240132"));
            assertDenied(() -> producer(mq, null).send(message("orders", "forged"), queue("orders", 0)));
            assertDenied(() -> producer(mq, wrongSecret).send(message("orders", "forged"), queue("orders", 0)));
            assertDenied(() -> shop.send(message("payroll", "raise"), queue("payroll", 0)));
            assertDenied(() -> shop.send(List.of(message("payroll", "raise"), message("payroll", "bonus")), queue("payroll", 0)));
            assertDenied(() -> admin(mq, SHOP).getBrokerConfig(server.brokerAddr()));
        }
    }

    private static void assertDenied(Executable request) {
        assertEquals(NO_PERMISSION, assertThrows(MQBrokerException.class, request).getResponseCode());
    }

    private static DefaultMQProducer producer(Clients mq, RPCHook account) throws Exception {
        return mq.newProducer(account, client -> client.setUseTLS(true));
    }

    private static DefaultMQAdminExt admin(Clients mq, RPCHook account) throws Exception {
        var admin = new DefaultMQAdminExt(account, TIMEOUT_MS);
        admin.setAdminExtGroup(unique("admin"));
        admin.setUseTLS(true);
        mq.adopt(admin, admin::shutdown).start();
        return admin;
    }

    private static final class CommitWhenAsked implements TransactionListener {
        @Override
        public LocalTransactionState executeLocalTransaction(Message message, Object argument) {
            return LocalTransactionState.UNKNOW;
        }

        @Override
        public LocalTransactionState checkLocalTransaction(MessageExt message) {
            return LocalTransactionState.COMMIT_MESSAGE;
        }
    }

    /** It is self-signed, which the client accepts by default. */
    private static void writeCertificate(Path dir) throws Exception {
        String password = "changeit";
        Path store = dir.resolve("node.p12");
        var keytool = new ProcessBuilder(Path.of(System.getProperty("java.home"), "bin", "keytool").toString(), "-genkeypair",
                "-keyalg", "RSA", "-keysize", "2048", "-alias", "node", "-dname", "CN=node", "-storepass", password, "-keystore", store.toString());
        assertEquals(0, keytool.redirectErrorStream(true).redirectOutput(dir.resolve("keytool.log").toFile()).start().waitFor());
        var keys = KeyStore.getInstance(store.toFile(), password.toCharArray());
        writePem(dir.resolve("cert.pem"), "CERTIFICATE", keys.getCertificate("node").getEncoded());
        writePem(dir.resolve("key.pem"), "PRIVATE KEY", keys.getKey("node", password.toCharArray()).getEncoded());
    }

    private static void writePem(Path file, String kind, byte[] content) throws Exception {
        Files.writeString(file, "-----BEGIN %s-----\n%s\n-----END %1$s-----\n".formatted(kind, Base64.getMimeEncoder().encodeToString(content)));
    }
}
