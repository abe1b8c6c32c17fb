package troupe.e2e.harness;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;

/**
 * A name server and one broker, Troupe or RocketMQ as the property e2e.server says, on free loopback
 * ports and with a temporary data folder. For a cluster, each Troupe process is a server of its own.
 */
public final class Server implements AutoCloseable {
    public static final String HOST = "127.0.0.1";
    public static final String CLUSTER = "ShopCluster";
    public static final String BROKER = "broker-a";

    private final Ports ports;
    private final Path dir;
    private final List<Program> programs;
    private final List<Child> children = new ArrayList<>();
    private int starts;

    private interface Recipe {
        List<Program> programs(Path dir, Ports ports, Map<String, String> settings) throws IOException;
    }

    /** Starts a server of the caller's own, with the given broker.conf settings. */
    public static Server start(Map<String, String> settings) {
        return start(Program::ofServer, Ports.reserve(), settings);
    }

    /** Starts a Troupe name server with no broker. */
    public static Server startNameServer() {
        return start(Program::ofTroupeNameServer, Ports.reserve(), Map.of());
    }

    /** Starts a Troupe broker that registers with this server's name server. */
    public Server startBroker(Map<String, String> settings) {
        return start(Program::ofTroupeBroker, new Ports(ports.namesrv(), Ports.reserve().broker()), settings);
    }

    /** A loopback address that no other server uses. */
    public static String spareAddr() {
        return HOST + ":" + Ports.reserve().broker();
    }

    private static Server start(Recipe recipe, Ports ports, Map<String, String> settings) {
        try {
            var server = new Server(recipe, ports, settings);
            try {
                server.restart();
            } catch (IOException | RuntimeException e) {
                server.close();
                throw e;
            }
            return server;
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    private Server(Recipe recipe, Ports ports, Map<String, String> settings) throws IOException {
        this.ports = ports;
        var all = new TreeMap<>(Map.of("brokerClusterName", CLUSTER, "brokerName", BROKER));
        all.putAll(settings);
        dir = Files.createTempDirectory("troupe-e2e-");
        programs = recipe.programs(dir, ports, all);
    }

    public String namesrvAddr() {
        return HOST + ":" + ports.namesrv();
    }

    public String brokerAddr() {
        return HOST + ":" + ports.broker();
    }

    public String vipAddr() {
        return HOST + ":" + (ports.broker() - 2);
    }

    /** Ends the server as kill -9 does. */
    public void kill() {
        children.forEach(Child::kill);
        children.clear();
    }

    /** Starts a killed server again, on the same ports and data. */
    public void restart() throws IOException {
        starts++;
        for (Program program : programs) {
            children.add(Child.start(program, dir, program.name() + "-" + ports.broker() + "-" + starts));
        }
    }

    /** Ends the server and deletes its data. Fails if it had died by itself. */
    @Override
    public void close() throws IOException {
        var dead = children.stream().filter(child -> !child.isAlive()).toList();
        kill();
        try (var paths = Files.walk(dir)) {
            for (Path path : paths.sorted(Comparator.reverseOrder()).toList()) {
                Files.delete(path);
            }
        }
        if (!dead.isEmpty()) {
            throw new AssertionError("the server died:\n" + dead.get(0).output());
        }
    }
}
