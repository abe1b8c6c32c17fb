package troupe.e2e.harness;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.SECONDS;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.stream.Stream;

/** A running program that is built on the Go SDK: the troupe command, or cmd/e2e/peer. */
public final class Sdk implements AutoCloseable {
    private final Process process;
    private final Path stdout;
    private final Path stderr;

    public static Sdk troupe(Server server, String command, String... args) throws IOException {
        return new Sdk(List.of(System.getProperty("e2e.troupe.binary"), command, "-n", server.namesrvAddr()), args);
    }

    public static Sdk peer(Server server, String topic, String... args) throws IOException {
        return new Sdk(List.of(System.getProperty("e2e.peer.binary"), server.namesrvAddr(), topic), args);
    }

    private Sdk(List<String> program, String... args) throws IOException {
        Path logs = Files.createDirectories(Path.of(System.getProperty("e2e.logs")));
        String name = Clients.unique("sdk");
        stdout = logs.resolve(name + ".out");
        stderr = logs.resolve(name + ".err");
        process = new ProcessBuilder(Stream.concat(program.stream(), Stream.of(args)).toList())
                .redirectOutput(stdout.toFile())
                .redirectError(stderr.toFile())
                .start();
        Runtime.getRuntime().addShutdownHook(new Thread(process::destroyForcibly));
    }

    /** The whole lines printed so far. */
    public List<String> lines() throws IOException {
        String text = new String(Files.readAllBytes(stdout), UTF_8);
        return text.substring(0, text.lastIndexOf('\n') + 1).lines().toList();
    }

    /** Gives the program its input, waits for it to succeed, and returns what it printed. */
    public List<String> finish(String input) throws Exception {
        try (this) {
            try (var stdin = process.getOutputStream()) {
                stdin.write(input.getBytes(UTF_8));
            }
            assertTrue(process.waitFor(30, SECONDS), "still running after " + Files.readString(stderr));
            assertEquals(0, process.exitValue(), Files.readString(stderr));
            return lines();
        }
    }

    @Override
    public void close() {
        process.destroyForcibly().onExit().orTimeout(30, SECONDS).join();
    }
}
