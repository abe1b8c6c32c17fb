package org.apache.rocketmq.broker;

import java.net.InetSocketAddress;
import org.apache.rocketmq.common.BrokerConfig;
import org.apache.rocketmq.remoting.netty.NettyClientConfig;
import org.apache.rocketmq.remoting.netty.NettyServerConfig;
import org.apache.rocketmq.store.DefaultMessageStore;
import org.apache.rocketmq.store.config.MessageStoreConfig;
import troupe.Loopback;

/** Stands in for RocketMQ's main class, and takes -c FILE. */
public class BrokerStartup {
    public static void main(String[] args) throws Exception {
        BrokerConfig config = new BrokerConfig();
        NettyServerConfig server = new NettyServerConfig();
        MessageStoreConfig store = new MessageStoreConfig();
        Loopback.configure(args[1], config, server, store);
        store.setHaListenPort(server.getListenPort() + 1);
        BrokerController broker = new BrokerController(config, server, new NettyClientConfig(), store);
        if (!broker.initialize()) {
            System.exit(1);
        }
        Loopback.confine(broker.getRemotingServer());
        Loopback.confine(Loopback.field(broker, "fastRemotingServer").get(broker));
        Object replication = ((DefaultMessageStore) broker.getMessageStore()).getHaService();
        Object acceptor = Loopback.field(replication, "acceptSocketService").get(replication);
        Loopback.field(acceptor, "socketAddressListen").set(acceptor, new InetSocketAddress("127.0.0.1", store.getHaListenPort()));
        Runtime.getRuntime().addShutdownHook(new Thread(broker::shutdown));
        broker.start();
        System.out.println("boot success");
    }
}
