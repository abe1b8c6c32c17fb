package config

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

const (
	variablePrefix = "TROUPE_"
	// imagePrefix marks the variables with which a container image replaces Troupe's defaults. Every other source beats them.
	imagePrefix = "TROUPE_IMAGE_"
	// HealthSocketVariable names the Unix socket on which a node answers a container's health check.
	HealthSocketVariable = "TROUPE_HEALTH_SOCKET"
	defaultOrigin        = "the default"
	// maxProblems bounds the messages about a text that is no configuration at all.
	maxProblems = 50
)

// Sources are the places that settings come from. DataDir and NameServers beat
// Set, which beats Env, which beats the tls.config.file, which beats File.
type Sources struct {
	Role        Role
	File        string   // -c; may be empty
	Env         []string // as from os.Environ
	Set         []string // --set, each KEY=VALUE
	DataDir     string   // --data
	NameServers string   // -n
	FreePorts   bool     // ports that no source names are 0
	Lookup      Lookup   // finds the names in brokerIP1 and brokerIP2; SystemLookup if nil
}

// Load reads and checks the settings. It changes nothing on disk. Warnings are
// one line each and come with an error too; the error has a line per bad value.
// A value that a stronger source overrides is not checked.
func Load(sources Sources) (Settings, []string, error) { return load(sources, defaultTLSFile) }

func load(sources Sources, defaultTLSFile string) (Settings, []string, error) {
	layers, err := sources.layers()
	if err != nil {
		return Settings{}, nil, err
	}
	l := &loader{settings: Settings{Role: sources.Role, HealthSocket: HealthSocket(sources.Env)}, given: map[string][]entry{}}
	l.machine = machine{lookup: SystemLookup, interfaces: interfaceAddresses}
	l.machine.hostname, _ = os.Hostname() // without one, every name is looked up
	if sources.Lookup != nil {
		l.machine.lookup = sources.Lookup
	}
	l.keys = l.settings.keys()
	layers.tlsFile, err = l.readTLSFile(layers, defaultTLSFile)
	if err != nil {
		return Settings{}, l.warnings, err
	}
	l.collect(layers)
	l.enforceMutualTLS(layers.tlsFile)
	if err := l.apply(); err != nil {
		return Settings{}, l.warnings, err
	}
	if err := l.derive(); err != nil {
		return Settings{}, l.warnings, err
	}
	return l.settings, l.warnings, nil
}

// DefaultVariable is the NAME=VALUE that gives a child process another default for a key.
func DefaultVariable(key, text string) string { return imagePrefix + key + "=" + text }

// HealthSocket gives the path in TROUPE_HEALTH_SOCKET, or "".
func HealthSocket(env []string) string {
	for _, variable := range env {
		if path, found := strings.CutPrefix(variable, HealthSocketVariable+"="); found {
			return path
		}
	}
	return ""
}

// layers are each source's entries.
type layers struct{ image, fallback, file, tlsFile, variables, set, flags []entry }

// all lists the weakest source first. It leaves out the image's, which are only defaults.
func (l layers) all() [][]entry {
	return [][]entry{l.fallback, l.file, l.tlsFile, l.variables, l.set, l.flags}
}

// winner returns the entry that decides a key.
func (l layers) winner(name string) (entry, bool) {
	for _, e := range slices.Backward(slices.Concat(l.all()...)) {
		if normalize(e.name) == normalize(name) {
			return e, true
		}
	}
	return entry{}, false
}

func (s Sources) layers() (l layers, err error) {
	if s.File != "" {
		l.file, err = readFile(s.File)
		if err != nil {
			return layers{}, err
		}
	}
	for _, variable := range s.Env {
		name, text, _ := strings.Cut(variable, "=")
		text = trim(text)
		forKey := func(key string) entry { return entry{name: key, value: text, origin: "variable " + quote(name)} }
		switch {
		case text == "": // container templates leave unused variables empty
		case slices.Contains(commandVariables, name), name == HealthSocketVariable:
		case strings.HasPrefix(name, imagePrefix):
			l.image = append(l.image, forKey(name[len(imagePrefix):]))
		case strings.HasPrefix(name, variablePrefix):
			l.variables = append(l.variables, forKey(name[len(variablePrefix):]))
		case name == "ROCKETMQ_HOME":
			l.fallback = append(l.fallback, forKey("rocketmqHome"))
		case name == "NAMESRV_ADDR" && s.Role != NameServerOnly:
			l.fallback = append(l.fallback, forKey("namesrvAddr"))
		}
	}
	if s.FreePorts && s.Role != NameServerOnly {
		l.fallback = append(l.fallback, entry{name: "listenPort", value: "0", origin: "FreePorts"})
	}
	if s.FreePorts && s.Role != BrokerOnly {
		l.fallback = append(l.fallback, entry{name: "namesrvListenPort", value: "0", origin: "FreePorts"})
	}
	for _, pair := range s.Set {
		name, text, ok := strings.Cut(pair, "=")
		if !ok || trim(name) == "" {
			return layers{}, fmt.Errorf("--set %s: expected KEY=VALUE", quoteKey(pair))
		}
		l.set = append(l.set, entry{name: trim(name), value: trim(text), origin: "--set"})
	}
	if dir := trim(s.DataDir); dir != "" {
		l.flags = append(l.flags, entry{name: "storePathRootDir", value: dir, origin: "--data"})
	}
	if list := trim(s.NameServers); list != "" {
		l.flags = append(l.flags, entry{name: "namesrvAddr", value: list, origin: "-n"})
	}
	return l, nil
}

// loader has the state of one Load. Its maps and methods go by a key's name in the table.
type loader struct {
	settings Settings
	machine  machine
	keys     table
	given    map[string][]entry // weakest first
	// imageDefaults replace the keys' own defaults.
	imageDefaults map[string]entry
	warnings      []string
}

func (l *loader) warn(format string, args ...any) {
	l.warnings = append(l.warnings, fmt.Sprintf(format, args...))
}

// winner returns the entry that decides a key.
func (l *loader) winner(name string) (entry, bool) {
	given := l.given[name]
	if len(given) == 0 {
		return entry{}, false
	}
	return given[len(given)-1], true
}

func (l *loader) isGiven(name string) bool { return len(l.given[name]) > 0 }

// firstGiven returns the first of some keys that a source has named, or else the first of all.
func (l *loader) firstGiven(names ...string) string {
	return names[max(slices.IndexFunc(names, l.isGiven), 0)]
}

// refuse returns an error that names the winning entry of a key.
func (l *loader) refuse(name string, cause error) error {
	e, _ := l.winner(name)
	return l.keys.find(name).refuse(e, cause)
}

// collect files each entry under its key and warns about the rest.
func (l *loader) collect(layers layers) {
	l.imageDefaults = map[string]entry{}
	for _, e := range layers.image {
		if k := l.keys.find(e.name); k != nil {
			l.imageDefaults[k.name] = e
		} else {
			l.warn("%s", unknownKey(e))
		}
	}
	var inert []string
	unknown := 0
	for _, layer := range layers.all() {
		seen := map[*key]entry{}
		for _, e := range layer {
			if k := l.keys.find(e.name); k != nil {
				if earlier, twice := seen[k]; twice {
					l.warn("%s is given twice: %s (%s) replaces %s (%s)", k.name, k.show(e), e.origin, k.show(earlier), earlier.origin)
				}
				seen[k] = e
				l.given[k.name] = append(l.given[k.name], e)
			} else if name := findInert(e.name); name != "" {
				inert = append(inert, name)
			} else {
				unknown++
				if unknown <= maxProblems {
					l.warn("%s", unknownKey(e))
				}
			}
		}
	}
	if unknown > maxProblems {
		l.warn("%d more unknown keys are not listed", unknown-maxProblems)
	}
	if len(inert) > 0 {
		slices.Sort(inert)
		l.warn("these RocketMQ keys have no effect in Troupe: %s", strings.Join(slices.Compact(inert), ", "))
	}
}

// apply gives every key its default and then its winning value.
func (l *loader) apply() error {
	s := &l.settings
	s.Broker.Port = defaultBrokerPort
	s.configured = map[string]string{}
	var problems []error
	var unused []string
	for _, k := range l.keys {
		if k.defaultText != "" {
			problems = append(problems, k.apply(entry{value: k.defaultText, origin: defaultOrigin}))
		}
		if e, inImage := l.imageDefaults[k.name]; inImage {
			problems = append(problems, k.apply(e))
		}
		e, given := l.winner(k.name)
		if !given {
			continue
		}
		problems = append(problems, k.apply(e))
		if k.scope == liveBroker {
			s.configured[k.name] = k.value.print()
		}
		if !k.serves(s.Role) {
			unused = append(unused, k.name)
		}
		if k.value.isPath && (strings.Contains(e.value, "$") || strings.HasPrefix(e.value, "~")) {
			l.warn("%s=%s (%s) is taken as written: variables and ~ are not expanded", k.name, quote(e.value), e.origin)
		}
	}
	if len(unused) > 0 {
		l.warn("these keys are for a server that this process does not run: %s", strings.Join(unused, ", "))
	}
	return errors.Join(problems...)
}

// derive works out and checks what depends on more than one key.
func (l *loader) derive() error {
	s := &l.settings
	s.NameServer.KVConfigPath = cmp.Or(s.NameServer.KVConfigPath, filepath.Join(s.DataDir, "namesrv", "kvConfig.json"))
	l.deriveGRPC()
	bindGiven := s.BindAddress.IsValid()
	if warning := s.deriveAddresses(l.machine); warning != "" {
		l.warn("%s", warning)
	}
	if e, given := l.winner("diskMaxUsedSpaceRatio"); given {
		if asked, _ := strconv.Atoi(e.value); asked != s.Broker.DiskMaxUsedPercent {
			l.warn("diskMaxUsedSpaceRatio=%d (%s) counts as %d, as in RocketMQ", asked, e.origin, s.Broker.DiskMaxUsedPercent)
		}
	}
	defer l.warnOfInSync() // once the role is derived
	return errors.Join(l.deriveNameServers(), l.deriveReplication(bindGiven), l.checkSecurity(), l.checkImageFolder(), l.checkBrokerPort(), l.checkPlaces())
}
