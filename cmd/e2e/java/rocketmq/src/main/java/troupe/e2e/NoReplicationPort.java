package troupe.e2e;

import org.apache.rocketmq.store.ha.DefaultHAService;

/**
 * Keeps the test broker on loopback. RocketMQ's replication port ignores bindAddress and opens on
 * every interface; a lone master has no use for it. The broker finds this class through
 * META-INF/service.
 */
public final class NoReplicationPort extends DefaultHAService {
    @Override
    public void start() {}
}
