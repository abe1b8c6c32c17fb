package troupe.e2e.harness;

import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.util.concurrent.ThreadLocalRandom;
import java.util.stream.IntStream;

/** A server's two main ports. Their neighbours, for VIP and HTTP, are free too. */
record Ports(int namesrv, int broker) {
    // Below the range from which the system picks ports for outgoing connections.
    private static final int FIRST_PORT = 20_000;
    private static final int BLOCKS = 1_000;
    private static final int BLOCK_SIZE = 10;

    private static int nextBlock = ThreadLocalRandom.current().nextInt(BLOCKS);

    /** Moves on at each call, so the ports of a killed server are still free when it restarts. */
    static synchronized Ports reserve() {
        for (int tried = 0; tried < BLOCKS; tried++) {
            int base = FIRST_PORT + BLOCK_SIZE * (nextBlock++ % BLOCKS);
            if (IntStream.range(base, base + BLOCK_SIZE).allMatch(Ports::isFree)) {
                return new Ports(base, base + 6);
            }
        }
        throw new IllegalStateException("no " + BLOCK_SIZE + " free ports in a row from " + FIRST_PORT);
    }

    private static boolean isFree(int port) {
        try (var socket = new ServerSocket(port, 1, InetAddress.getLoopbackAddress())) {
            return socket.isBound();
        } catch (IOException taken) {
            return false;
        }
    }
}
