package troupe.e2e;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.io.PrintStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.FutureTask;
import java.util.stream.Stream;
import org.apache.rocketmq.common.MQVersion;
import org.apache.rocketmq.common.MixAll;
import org.apache.rocketmq.common.ServiceThread;
import org.apache.rocketmq.tools.command.MQAdminStartup;
import troupe.e2e.harness.Clients;

/**
 * RocketMQ's mqadmin, run through its main method in this JVM. Commands take turns, since they
 * share system properties and the standard streams. All that they print is kept in mqadmin.out.
 */
final class Mqadmin {
    /** The release of mqadmin and of the clients, as mqadmin prints it. */
    static final String VERSION = MQVersion.getVersionDesc(MQVersion.CURRENT_VERSION);

    /** Some options and columns differ between 4.9 and 5.x. */
    static final boolean IS_5 = VERSION.startsWith("V5");

    private static Path transcript;

    private Mqadmin() {}

    /** Runs a command that must work. Each word is one argument. */
    static MqadminOutput mqadmin(Clients mq, Object... words) throws Exception {
        var output = run(mq, words);
        assertFalse(output.reportsFailure(), output::toString);
        return output;
    }

    /** Runs a command that must fail. */
    static MqadminOutput mqadminFails(Clients mq, Object... words) throws Exception {
        var output = run(mq, words);
        assertTrue(output.reportsFailure(), output::toString);
        return output;
    }

    private static synchronized MqadminOutput run(Clients mq, Object... words) throws Exception {
        if (transcript == null) {
            install();
        }
        forgetCommands();
        String[] args = Stream.concat(Stream.of(words), Stream.of("-n", mq.server().namesrvAddr()))
                .map(String::valueOf)
                .toArray(String[]::new);
        var main = new FutureTask<Void>(() -> MQAdminStartup.main(args), null);
        var thread = new Thread(main, "mqadmin");
        var printed = new ByteArrayOutputStream();
        PrintStream stdout = System.out;
        PrintStream stderr = System.err;
        System.setOut(divert(thread, printed, stdout));
        System.setErr(divert(thread, printed, stderr));
        try {
            thread.start();
            awaitEnd(thread);
            main.get();
        } finally {
            System.setOut(stdout);
            System.setErr(stderr);
            System.clearProperty(MixAll.NAMESRV_ADDR_PROPERTY);
        }
        var output = new MqadminOutput(String.join(" ", args), printed.toString(UTF_8));
        Files.writeString(transcript, output + "\n", StandardOpenOption.APPEND);
        return output;
    }

    // 4.9 does not start without a logging configuration in its home folder.
    private static void install() throws IOException {
        Path home = Path.of(System.getProperty("user.home"), "mqadmin");
        Files.writeString(
                Files.createDirectories(home.resolve("conf")).resolve("logback_tools.xml"), "<configuration/>");
        System.setProperty(MixAll.ROCKETMQ_HOME_PROPERTY, home.toString());
        Path logs = Files.createDirectories(Path.of(System.getProperty("e2e.logs")));
        transcript = Files.writeString(logs.resolve("mqadmin.out"), "");
    }

    // Main keeps its commands in a static list, and some of them keep the client that they have shut down.
    private static void forgetCommands() throws ReflectiveOperationException {
        var commands = MQAdminStartup.class.getDeclaredField(IS_5 ? "SUB_COMMANDS" : "subCommandList");
        commands.setAccessible(true);
        ((List<?>) commands.get(null)).clear();
    }

    // A 5.x client that has done its work waits 3 s for its idle event thread, which ends by itself.
    private static void awaitEnd(Thread thread) throws InterruptedException {
        while (thread.isAlive()) {
            thread.join(10);
            if (thread.getState() == Thread.State.TIMED_WAITING && isStoppingAService(thread)) {
                thread.interrupt();
            }
        }
    }

    private static boolean isStoppingAService(Thread thread) {
        return Arrays.stream(thread.getStackTrace())
                .anyMatch(frame -> frame.getClassName().equals(ServiceThread.class.getName())
                        && frame.getMethodName().equals("shutdown"));
    }

    /** A stream that keeps what one thread prints apart from what the tests beside it print. */
    private static PrintStream divert(Thread thread, OutputStream its, OutputStream others) {
        var fork = new OutputStream() {
            @Override
            public void write(int b) throws IOException {
                (Thread.currentThread() == thread ? its : others).write(b);
            }
        };
        return new PrintStream(fork, true, UTF_8);
    }
}
