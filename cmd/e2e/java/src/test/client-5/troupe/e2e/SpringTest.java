package troupe.e2e;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static troupe.e2e.harness.Clients.READ_WRITE;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import troupe.e2e.harness.Clients;
import troupe.e2e.harness.Server;
import troupe.e2e.harness.Wait;

/** Runs the application in spring/. It brings a 5.x client of its own, so the 4.9 run leaves it out. */
class SpringTest {
    private final Path log = Path.of(System.getProperty("e2e.logs"), "shop.out");

    @Test
    void shopSendsListensKeepsOrderAndRunsTransactions(@TempDir Path home) throws Exception {
        try (var server = Server.start(Map.of("transactionTimeOut", "3000", "transactionCheckInterval", "3000"));
                var mq = new Clients(server)) {
            for (String topic : List.of("orders", "parcels", "payments")) {
                mq.putTopic(topic, 4, 4, READ_WRITE);
            }
            Process shop = start(server, home);
            try {
                Wait.atMost(Duration.ofMinutes(2))
                        .failFast("the shop ended: see " + log, () -> !shop.isAlive())
                        .untilAsserted(this::assertDayIsComplete);
            } finally {
                shop.destroyForcibly().waitFor();
            }
        }
    }

    private void assertDayIsComplete() throws IOException {
        assertEquals(List.of("1 SEND_OK", "2 SEND_OK", "3 SEND_OK"), printed("placed"));
        assertEquals(List.of("1 绿茶", "3 pot", "4 tray"), printed("billed").stream().sorted().toList());

        assertEquals(List.of("picked", "packed", "shipped", "delivered"), printed("parcel a"));
        assertEquals(List.of("picked", "jammed", "packed", "shipped", "delivered"), printed("parcel b"));
        assertEquals(List.of("picked", "packed", "shipped", "delivered"), printed("parcel c"));

        assertEquals(
                List.of(
                        "good SEND_OK COMMIT_MESSAGE",
                        "declined SEND_OK ROLLBACK_MESSAGE",
                        "slow-good SEND_OK UNKNOW",
                        "slow-declined SEND_OK UNKNOW"),
                printed("charged"));
        var checked = printed("checked");
        assertTrue(checked.containsAll(List.of("slow-good", "slow-declined")), "checked " + checked);
        // RocketMQ delivers twice when a check crosses a commit. TransactionTest holds Troupe to once.
        assertEquals(Set.of("good", "slow-good"), Set.copyOf(printed("booked")));
    }

    private Process start(Server server, Path home) throws IOException {
        var command = List.of(
                Path.of(System.getProperty("java.home"), "bin", "java").toString(),
                "-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1",
                "-Dfile.encoding=UTF-8", "-Dstdout.encoding=UTF-8", "-Duser.home=" + home,
                "-jar", System.getProperty("e2e.spring.jar"),
                "--rocketmq.name-server=" + server.namesrvAddr());
        Process shop = new ProcessBuilder(command).redirectErrorStream(true).redirectOutput(log.toFile()).start();
        Runtime.getRuntime().addShutdownHook(new Thread(shop::destroyForcibly));
        return shop;
    }

    /** The rest of each line that starts with these words. */
    private List<String> printed(String words) throws IOException {
        return new String(Files.readAllBytes(log), UTF_8).lines()
                .filter(line -> line.startsWith(words + " "))
                .map(line -> line.substring(words.length() + 1))
                .toList();
    }
}
