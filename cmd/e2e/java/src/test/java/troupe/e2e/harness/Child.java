package troupe.e2e.harness;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.SECONDS;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;

/** A running {@link Program}. Its output goes to two files, and it ends with this JVM. */
final class Child {
    private static final Duration START_TIMEOUT = Duration.ofSeconds(90);

    private final Process process;
    private final Path stdout;
    private final Path stderr;

    /** Returns once the program is ready, or fails with what it printed. */
    static Child start(Program program, Path dir, String logName) throws IOException {
        var child = new Child(program, dir, logName);
        try {
            Wait.atMost(START_TIMEOUT)
                    .failFast(() -> !child.process.isAlive())
                    .until(() -> read(child.stdout).lines().anyMatch(program.readyLine().asPredicate()));
        } catch (Exception e) {
            child.kill();
            throw new IllegalStateException(program.name() + " did not become ready:\n" + child.output(), e);
        }
        return child;
    }

    private Child(Program program, Path dir, String logName) throws IOException {
        Path logs = Files.createDirectories(Path.of(System.getProperty("e2e.logs")));
        stdout = logs.resolve(logName + ".out");
        stderr = logs.resolve(logName + ".err");
        var builder = new ProcessBuilder(program.command())
                .directory(dir.toFile())
                .redirectOutput(stdout.toFile())
                .redirectError(stderr.toFile());
        // The developer's own settings must not point a test server at anything else.
        builder.environment().keySet().removeIf(key -> key.equals("NAMESRV_ADDR") || key.startsWith("TROUPE_"));
        process = builder.start();
        Runtime.getRuntime().addShutdownHook(new Thread(process::destroyForcibly));
    }

    boolean isAlive() {
        return process.isAlive();
    }

    /** Sends SIGKILL and waits for the end. */
    void kill() {
        process.destroyForcibly().onExit().orTimeout(30, SECONDS).join();
    }

    String output() throws IOException {
        return read(stdout) + read(stderr);
    }

    // Files.readString would throw on a character that is still half written.
    private static String read(Path log) throws IOException {
        return new String(Files.readAllBytes(log), UTF_8);
    }
}
