package org.apache.rocketmq.namesrv;

import org.apache.rocketmq.common.namesrv.NamesrvConfig;
import org.apache.rocketmq.remoting.netty.NettyServerConfig;
import troupe.Loopback;

/** Stands in for RocketMQ's main class, and takes -c FILE. */
public class NamesrvStartup {
    public static void main(String[] args) throws Exception {
        NettyServerConfig server = new NettyServerConfig();
        Loopback.configure(args[1], server);
        NamesrvController names = new NamesrvController(new NamesrvConfig(), server);
        names.initialize();
        Loopback.confine(names.getRemotingServer());
        names.start();
        System.out.println("boot success");
    }
}
