package troupe;

import io.netty.bootstrap.ServerBootstrap;
import java.io.FileInputStream;
import java.lang.reflect.Field;
import java.net.InetSocketAddress;
import java.net.SocketAddress;
import java.util.Properties;
import org.apache.rocketmq.common.MixAll;

/** RocketMQ 4's servers listen on every address and have no setting for it. This keeps them on loopback. */
public class Loopback {
    public static void configure(String file, Object... configs) throws Exception {
        Properties properties = new Properties();
        try (FileInputStream in = new FileInputStream(file)) {
            properties.load(in);
        }
        for (Object config : configs) {
            MixAll.properties2Object(properties, config);
        }
    }

    public static Field field(Object owner, String name) throws Exception {
        Field field = owner.getClass().getDeclaredField(name);
        field.setAccessible(true);
        return field;
    }

    public static void confine(Object remotingServer) throws Exception {
        field(remotingServer, "serverBootstrap").set(remotingServer, new ServerBootstrap() {
            @Override
            public ServerBootstrap localAddress(SocketAddress address) {
                return super.localAddress(new InetSocketAddress("127.0.0.1", ((InetSocketAddress) address).getPort()));
            }
        });
    }
}
