package troupe.e2e;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.Arrays;
import java.util.List;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/** What one mqadmin command printed, on both streams. */
record MqadminOutput(String command, String text) {
    // Whatever goes wrong, mqadmin ends normally, after a stack trace or its usage.
    private static final Pattern FAILURE = Pattern.compile("^\\tat |^usage: |^The sub command ", Pattern.MULTILINE);

    boolean reportsFailure() {
        return FAILURE.matcher(text).find();
    }

    /** The lines that are not blank, with single spaces between their words. */
    List<String> lines() {
        return text.lines().map(line -> line.strip().replaceAll("\\s+", " ")).filter(line -> !line.isEmpty()).toList();
    }

    /** The lines that start with these words. */
    List<String> rows(Object... words) {
        String start = row(words) + " ";
        return lines().stream().filter(line -> (line + " ").startsWith(start)).toList();
    }

    /** The words that follow these, in the one line that starts with them. */
    List<String> after(Object... words) {
        var rows = rows(words);
        assertEquals(1, rows.size(), () -> "lines that start with \"" + row(words) + "\" in " + this);
        var all = Arrays.asList(rows.get(0).split(" "));
        return all.subList(row(words).split(" ").length, all.size());
    }

    /** The value in the one line of the form "name: value" or "name = value". */
    String value(String name) {
        var values = matches("(?m)^" + Pattern.quote(name) + " *[:=] *(.*?) *$");
        assertEquals(1, values.size(), () -> "values of " + name + " in " + this);
        return values.get(0);
    }

    /** The first group of each match. */
    List<String> matches(String regex) {
        return Pattern.compile(regex).matcher(text).results().map(match -> match.group(1)).toList();
    }

    /** Checks that exactly one line starts with these words. */
    MqadminOutput hasRow(Object... words) {
        after(words);
        return this;
    }

    MqadminOutput has(String part) {
        assertTrue(text.contains(part), () -> "no \"" + part + "\" in " + this);
        return this;
    }

    static String row(Object... words) {
        return Stream.of(words).map(String::valueOf).collect(Collectors.joining(" "));
    }

    @Override
    public String toString() {
        return "$ mqadmin " + command + "\n" + text;
    }
}
