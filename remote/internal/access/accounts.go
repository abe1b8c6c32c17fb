package access

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
)

// leastKeyRunes is RocketMQ's rule for both of an account's keys.
const leastKeyRunes = 7

// permission is a set of rights to one topic or group. The empty set is DENY.
type permission byte

const (
	pub permission = 1 << iota
	sub
)

var permissions = map[string]permission{"DENY": 0, "PUB": pub, "SUB": sub, "PUB|SUB": pub | sub, "SUB|PUB": pub | sub}

func (p permission) String() string {
	return [...]string{0: "DENY", pub: "PUB", sub: "SUB", pub | sub: "PUB or SUB"}[p]
}

type account struct {
	key, secret string
	origin      string // its file and line
	whitelist   addresses
	admin       bool
	// unlimited is set for an admin with no lists, to whom the defaults do not apply.
	unlimited                  bool
	defaultTopic, defaultGroup permission
	topics, groups             map[string]permission
}

// Accounts is the content of some plain_acl.yml files. It does not change once it is in use.
type Accounts struct {
	whitelist addresses
	byKey     map[string]*account
	// guesses has a throttle for each access key. Guard.Use hands them on from one reload to the next.
	guesses map[string]*throttle
}

// Empty reports whether no client could do anything.
func (a *Accounts) Empty() bool { return len(a.byKey)+len(a.whitelist) == 0 }

// These are the parser's errors that would repeat a value, or do not say what to do.
var (
	unknownAlias = regexp.MustCompile(`unknown anchor '(.*)' referenced`)
	lineNumber   = regexp.MustCompile(`(?s)^(?:yaml: )?(?:unmarshal errors:\s*)?(?:line (\d+): )?(.*)`)
)

// Add reads one file. Its error names the line and the rule, and never holds a secret.
func (a *Accounts) Add(path string, content []byte) error {
	content, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), content)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	r := reader{path: path}
	documents := yaml.NewDecoder(bytes.NewReader(content))
	for r.err == nil {
		var document yaml.Node
		switch err := documents.Decode(&document); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return r.syntaxError(err, content)
		}
		a.addDocument(&r, document.Content[0])
	}
	return r.err
}

func (a *Accounts) addDocument(r *reader, document *yaml.Node) {
	fields := r.fields(document, "the file", "globalWhiteRemoteAddresses", "accounts", "dataVersion")
	for _, item := range r.list(fields, "globalWhiteRemoteAddresses") {
		a.whitelist = append(a.whitelist, r.addresses(item, "globalWhiteRemoteAddresses")...)
	}
	if a.byKey == nil {
		a.byKey = map[string]*account{}
	}
	for _, item := range r.list(fields, "accounts") {
		next := r.account(item)
		if earlier := a.byKey[next.key]; earlier != nil {
			r.fail(item, "this accessKey is also that of the account at %s", earlier.origin)
		}
		a.byKey[next.key] = next
	}
}

// reader notes the first fault in err and returns zeros, so its user reads straight through.
type reader struct {
	path string
	err  error
}

func (r *reader) fail(at *yaml.Node, format string, args ...any) {
	if r.err == nil {
		r.err = fmt.Errorf("%s line %d: %s", r.path, at.Line, fmt.Sprintf(format, args...))
	}
}

func (r *reader) syntaxError(err error, content []byte) error {
	lineOf := func(offset int) int { return 1 + bytes.Count(content[:max(offset, 0)], []byte("\n")) }
	if alias := unknownAlias.FindStringSubmatch(err.Error()); alias != nil {
		return fmt.Errorf("%s line %d: a value that begins with * needs quotes", r.path, lineOf(bytes.Index(content, []byte("*"+alias[1]))))
	}
	parts := lineNumber.FindStringSubmatch(err.Error())
	line, fault := cmp.Or(parts[1], "1"), parts[2] // the parser names no first line
	switch {
	case strings.Contains(fault, "control characters"):
		line = strconv.Itoa(lineOf(bytes.IndexFunc(content, func(c rune) bool { return c < ' ' && !strings.ContainsRune("\t\r\n", c) || c >= 0x7f && c <= 0x9f })))
	case strings.Contains(fault, "cannot start any token"):
		fault += "; indent with spaces, not tabs, and put quotes round a value that begins with a sign"
	}
	return fmt.Errorf("%s line %s: is not valid YAML: %s", r.path, line, fault)
}

func (r *reader) account(item *yaml.Node) *account {
	fields := r.fields(item, "an account", "accessKey", "secretKey", "whiteRemoteAddress", "admin", "defaultTopicPerm", "defaultGroupPerm", "topicPerms", "groupPerms")
	key := func(name string) string {
		text := r.text(fields[name], name)
		if utf8.RuneCountInString(text) < leastKeyRunes {
			r.fail(cmp.Or(fields[name], item), "an account's %s must have at least %d characters", name, leastKeyRunes)
		}
		return text
	}
	byDefault := func(name string) permission {
		if text := r.text(fields[name], name); text != "" {
			return r.permission(fields[name], name, text)
		}
		return 0
	}
	a := &account{origin: fmt.Sprintf("%s line %d", r.path, item.Line), key: key("accessKey"), secret: key("secretKey"),
		whitelist:    r.addresses(fields["whiteRemoteAddress"], "whiteRemoteAddress"),
		defaultTopic: byDefault("defaultTopicPerm"), defaultGroup: byDefault("defaultGroupPerm"),
		topics: r.rules(fields, "topicPerms"), groups: r.rules(fields, "groupPerms")}
	if admin := fields["admin"]; admin != nil && admin.Decode(&a.admin) != nil {
		r.fail(admin, "admin must be true or false, without quotes")
	}
	a.unlimited = a.admin && len(a.topics)+len(a.groups) == 0
	// RocketMQ files a group's rights under its retry topic, so a list of topics can give them.
	for topic, granted := range a.topics {
		if group, retry := messages.RetryGroup(topic); retry {
			if _, listed := a.groups[group]; !listed {
				a.groups[group] = granted
			}
			delete(a.topics, topic)
		}
	}
	return a
}

func (r *reader) rules(fields map[string]*yaml.Node, field string) map[string]permission {
	rules := map[string]permission{}
	for _, item := range r.list(fields, field) {
		text := r.text(item, "a rule of "+field)
		name, granted, ok := strings.Cut(text, "=")
		name = strings.TrimSpace(name)
		if !ok || messages.CheckGroupName(name) != nil {
			r.fail(item, "the rule %.300q of %s must be NAME=PERMISSION, with one whole name and no wildcard", text, field)
		}
		rules[name] = r.permission(item, fmt.Sprintf("the rule %.300q of %s", text, field), granted)
	}
	return rules
}

func (r *reader) permission(at *yaml.Node, what, text string) permission {
	granted, ok := permissions[strings.TrimSpace(text)]
	if !ok {
		r.fail(at, "%s must give DENY, PUB, SUB or PUB|SUB", what)
	}
	return granted
}

func (r *reader) addresses(node *yaml.Node, field string) addresses {
	text := r.text(node, field)
	list, ok := parseAddresses(text)
	if !ok {
		r.fail(node, "%s has %.100q, which is none of the forms 10.0.0.1, 10.0.*.*, 10.0.0.1-9, 10.0.0.{1,2} and 10.0.0.1,10.0.0.2", field, text)
	}
	return list
}

// fields leaves out those that are null. It does not name an unknown one, which may be part of a secret.
func (r *reader) fields(node *yaml.Node, what string, known ...string) map[string]*yaml.Node {
	node = resolve(node)
	if node == nil {
		return nil
	}
	var all map[string]yaml.Node
	if node.Kind != yaml.MappingNode || node.Decode(&all) != nil {
		r.fail(node, "%s must be lines of the form \"field: value\", with no field twice", what)
	}
	fields := map[string]*yaml.Node{}
	for name, value := range collect.ByKey(all) {
		if !slices.Contains(known, name) {
			r.fail(&value, "%s has no such field; it may have %s", what, strings.Join(known, ", "))
		}
		fields[name] = resolve(&value)
	}
	return fields
}

func (r *reader) list(fields map[string]*yaml.Node, field string) []*yaml.Node {
	node := fields[field]
	if node == nil {
		return nil
	}
	if node.Kind != yaml.SequenceNode {
		r.fail(node, "%s must be a list, each item of which begins with \"- \"", field)
		return nil
	}
	return slices.DeleteFunc(slices.Clone(node.Content), func(item *yaml.Node) bool { return resolve(item) == nil })
}

// text is a value as it is written, so a secret of digits keeps its leading zeros.
func (r *reader) text(node *yaml.Node, what string) string {
	node = resolve(node)
	if node == nil {
		return ""
	}
	if node.Kind != yaml.ScalarNode {
		r.fail(node, "%s must be one value; put quotes round it", what)
	}
	return node.Value
}

// resolve follows an alias, and gives nil for null.
func resolve(node *yaml.Node) *yaml.Node {
	if node != nil && node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	if node == nil || node.ShortTag() == "!!null" {
		return nil
	}
	return node
}
