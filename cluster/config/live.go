package config

import (
	"errors"
	"fmt"
	"strings"

	"github.com/troupemq/troupe/actors/brokerconfig"
)

// clearWord is the value with which an update clears a key's live change. An empty value
// would do that by accident, from a shell variable that is not set.
const clearWord = "clear"

// LiveKeys describes the keys that may change while the broker runs.
func (s Settings) LiveKeys() brokerconfig.LiveKeys {
	live := brokerconfig.LiveKeys{Defaults: map[string]string{}, Configured: s.configured, Parse: s.parseUpdate}
	keys := s.keys()
	for _, k := range keys {
		if k.scope == liveBroker {
			live.Defaults[k.name] = k.defaultText
		}
	}
	for _, name := range s.blackList {
		if k := keys.find(name); k != nil {
			live.Fixed = append(live.Fixed, k.name)
		}
	}
	return live
}

// parseUpdate checks the key=value lines of an updateBrokerConfig request, and returns each
// value as getBrokerConfig prints it, or empty for a key to clear. If a key is not safe to
// change on a running broker, or a value is bad, the error names each of them.
func (s Settings) parseUpdate(properties string) (map[string]string, error) {
	entries, err := parseEntries([]byte(properties), "the update")
	if err != nil {
		return nil, err
	}
	if len(entries) == 0 {
		return nil, errors.New("the update names no key")
	}
	keys, values := s.keys(), map[string]string{}
	var problems []error
	for _, e := range entries {
		k, err := keys.findLive(e)
		switch {
		case err != nil:
			problems = append(problems, err)
		case strings.EqualFold(e.value, clearWord):
			values[k.name] = ""
		default:
			err := k.apply(e)
			if err == nil && k.value.print() == "" {
				err = k.refuse(e, errors.New("must not be empty"))
			}
			if err != nil {
				problems = append(problems, fmt.Errorf("%w; or %q, to go back to the configured value", err, clearWord))
			}
			values[k.name] = k.value.print()
		}
		if len(problems) == maxProblems {
			break
		}
	}
	if len(problems) > 0 {
		return nil, errors.Join(problems...)
	}
	return values, nil
}

func (t table) findLive(e entry) (*key, error) {
	k := t.find(e.name)
	switch {
	case k == nil && findInert(e.name) != "":
		return nil, fmt.Errorf("%s cannot be changed: it has no effect in Troupe", findInert(e.name))
	case k == nil:
		return nil, errors.New(unknownKey(e))
	case k.scope != liveBroker:
		return nil, fmt.Errorf("%s cannot be changed while the broker runs: set it in the configuration and restart", k.name)
	}
	return k, nil
}

// Update returns s as changed by key=value lines of live keys, of which there may be none.
// It is all or nothing: with an error, s comes back as it was.
func (s Settings) Update(properties string) (Settings, error) {
	if properties == "" {
		return s, nil
	}
	values, err := s.parseUpdate(properties)
	if err != nil {
		return s, err
	}
	next := s
	keys := next.keys()
	for name, text := range values {
		if text == "" {
			continue
		}
		if err := keys.find(name).apply(entry{value: text, origin: "the update"}); err != nil {
			return s, err
		}
	}
	return next, nil
}

// LiveChanges describes each live key that has another value in a running broker's
// properties than in s, as "fileReservedTime=720 (configured: 72)".
func (s Settings) LiveChanges(properties string) (changes []string) {
	keys := s.keys()
	for line := range strings.Lines(properties) {
		name, text, _ := strings.Cut(strings.TrimSpace(line), "=")
		k := keys.find(name)
		if k != nil && k.scope == liveBroker && text != k.value.print() {
			changes = append(changes, fmt.Sprintf("%s=%s (configured: %s)", name, text, k.value.print()))
		}
	}
	return changes
}
