package troupe.e2e.harness;

import java.time.Duration;
import org.awaitility.Awaitility;
import org.awaitility.core.ConditionFactory;
import org.awaitility.core.ThrowingRunnable;

/** Waiting for a condition, with a deadline. */
public final class Wait {
    private Wait() {}

    /** Repeats the assertions until they hold. A client call that throws counts as "not yet". */
    public static void eventually(ThrowingRunnable assertions) {
        atMost(Duration.ofSeconds(30)).untilAsserted(() -> {
            try {
                assertions.run();
            } catch (Exception e) {
                throw new AssertionError(e.toString(), e);
            }
        });
    }

    /** For scenarios that are about time itself, such as store times that must differ. */
    public static void untilClockReads(long epochMs) {
        atMost(Duration.ofMinutes(1)).until(() -> System.currentTimeMillis() >= epochMs);
    }

    public static ConditionFactory atMost(Duration timeout) {
        return Awaitility.await()
                .atMost(timeout)
                .pollDelay(Duration.ZERO)
                .pollInterval(Duration.ofMillis(25))
                .pollInSameThread()
                .dontCatchUncaughtExceptions(); // they may belong to a test running beside this one
    }
}
