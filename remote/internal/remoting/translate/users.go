package translate

import (
	"slices"
	"strings"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/acl"
	"github.com/troupemq/troupe/messages/collect"
	"github.com/troupemq/troupe/remote/internal/fastjson"
)

// hiddenPassword stands in replies for every password. mqadmin's copyUser sends it on as if it were the real
// one. Troupe refuses it, and RocketMQ takes it for none, so no user is made with a password that anybody knows.
const hiddenPassword = " "

const subjectPrefix = "User:"

// userJSON is UserInfo.
type userJSON struct {
	Password string `json:"password"`
	Status   string `json:"userStatus"`
	Type     string `json:"userType"`
	Name     string `json:"username"`
}

// aclJSON is AclInfo.
type aclJSON struct {
	Policies []policyJSON `json:"policies"`
	Subject  string       `json:"subject"`
}

type policyJSON struct {
	Entries []entryJSON `json:"entries"`
	Type    string      `json:"policyType"`
}

type entryJSON struct {
	Actions   []string `json:"actions"`
	Decision  string   `json:"decision"`
	Resource  string   `json:"resource"`
	SourceIPs []string `json:"sourceIps,omitempty"`
}

// words are RocketMQ's names for a switch that is off, and on.
type words [2]string

var (
	userTypes    = words{"Normal", "Super"}
	userStatuses = words{"enable", "disable"}
	policyTypes  = words{"Custom", "Default"}
	decisions    = words{"Allow", "Deny"}
)

func (w words) of(on bool) string {
	if on {
		return w[1]
	}
	return w[0]
}

// read returns nil for an empty value. RocketMQ passes over a misspelt one, and would leave a user enabled.
func (w words) read(r *Request, field, value string) *bool {
	i := slices.IndexFunc(w[:], func(word string) bool { return strings.EqualFold(word, value) })
	if i >= 0 {
		return new(i == 1)
	}
	if value != "" {
		r.failField(field, []byte(value), w[0]+" or "+w[1])
	}
	return nil
}

func isOn(value *bool) bool { return value != nil && *value }

func putUser(operation messages.ChangeUser_Operation) func(*Request) *messages.ChangeUser {
	return func(r *Request) *messages.ChangeUser {
		change := &messages.ChangeUser{Operation: operation, Name: r.text("username")}
		var user userJSON
		if r.reserve(jsonCost(r.Body)) && fastjson.Unmarshal(r.Body, &user) != nil { // its error could repeat the password
			r.fail(messages.Error_BAD_REQUEST, "the body is not a user in JSON")
		}
		if user.Password == hiddenPassword {
			r.fail(messages.Error_NOT_SUPPORTED, "copying a user that was read from a Troupe broker is not supported, since no reply has its password: use troupe user copy")
		}
		if user.Password != "" {
			change.Secret = &user.Password
		}
		change.Super = userTypes.read(r, "userType", user.Type)
		change.Disabled = userStatuses.read(r, "userStatus", user.Status)
		return change
	}
}

func deleteUser(r *Request) *messages.ChangeUser {
	return &messages.ChangeUser{Operation: messages.ChangeUser_DELETE, Name: r.text("username")}
}

func userChangedReply(*Call, *messages.UserChanged) Reply { return Reply{} }

func getUser(r *Request) *messages.ListUsers {
	return &messages.ListUsers{Name: new(r.text("username"))}
}

func listUsers(r *Request) *messages.ListUsers {
	return &messages.ListUsers{Search: r.optionalText("filter")}
}

func usersReply(call *Call, list *messages.Users) Reply {
	return oneOrAll(call, collect.Map(list.Users, func(user *messages.User) userJSON {
		return userJSON{Name: user.Name, Password: hiddenPassword, Type: userTypes.of(user.Super), Status: userStatuses.of(user.Disabled)}
	}))
}

// oneOrAll replies with the item that was asked for by name, or else with the list. With nothing found there is no body.
func oneOrAll[T any](call *Call, items []T) Reply {
	switch {
	case len(items) == 0:
		return Reply{}
	case call.Asked.(*messages.ListUsers).Name != nil:
		return withJSON(items[0])
	}
	return withJSON(items)
}

// subject reads the name of the user whose ACL a request is about.
func (r *Request) subject() string {
	subject := r.text("subject")
	kind, name, _ := strings.Cut(subject, ":")
	if !strings.EqualFold(kind+":", subjectPrefix) || name == "" {
		r.failField("subject", []byte(subject), subjectPrefix+"NAME")
	}
	return name
}

// putACL serves createAcl and updateAcl, which both merge.
func putACL(r *Request) *messages.ChangeUser {
	change := &messages.ChangeUser{Operation: messages.ChangeUser_PUT_ENTRIES, Name: r.subject()}
	var body aclJSON
	if len(r.Body) > 4*acl.MaxUserBytes {
		r.fail(messages.Error_BAD_REQUEST, "the ACL has more than %d bytes, which is the limit", 4*acl.MaxUserBytes)
		return change
	}
	r.json(r.Body, &body)
	for _, policy := range body.Policies {
		isDefault := isOn(policyTypes.read(r, "policyType", policy.Type))
		for _, entry := range policy.Entries {
			actions, refusal := acl.ParseActions(entry.Actions)
			if refusal != nil {
				r.fail(refusal.Code, "%s", refusal.Text)
			}
			deny := isOn(decisions.read(r, "decision", r.required("decision", entry.Decision)))
			if r.Err != nil {
				return change
			}
			change.Entries = append(change.Entries, &messages.AclEntry{Resource: entry.Resource, Actions: actions, SourceIps: entry.SourceIPs, Deny: deny, IsDefault: isDefault})
		}
	}
	return change
}

func deleteACL(r *Request) *messages.ChangeUser {
	change := &messages.ChangeUser{Operation: messages.ChangeUser_REMOVE_ENTRIES, Name: r.subject()}
	isDefault := isOn(policyTypes.read(r, "policyType", r.optionalText("policyType")))
	if resource := r.optionalText("resource"); resource != "" {
		change.Entries = []*messages.AclEntry{{Resource: resource, IsDefault: isDefault}}
	}
	return change
}

func getACL(r *Request) *messages.ListUsers { return &messages.ListUsers{Name: new(r.subject())} }

// listACLs takes a filter with or without the prefix of a subject.
func listACLs(r *Request) *messages.ListUsers {
	search := strings.TrimPrefix(r.optionalText("subjectFilter"), subjectPrefix)
	return &messages.ListUsers{Search: search, ResourceSearch: r.optionalText("resourceFilter")}
}

func aclsReply(call *Call, list *messages.Users) Reply {
	var acls []aclJSON
	for _, user := range list.Users {
		if len(user.Entries) > 0 {
			acls = append(acls, aclJSON{Subject: subjectPrefix + user.Name, Policies: policiesToJSON(user.Entries)})
		}
	}
	return oneOrAll(call, acls)
}

func policiesToJSON(entries []*messages.AclEntry) (policies []policyJSON) {
	for _, isDefault := range []bool{false, true} {
		policy := policyJSON{Type: policyTypes.of(isDefault)}
		for _, entry := range entries {
			if entry.IsDefault == isDefault {
				policy.Entries = append(policy.Entries, entryJSON{Resource: entry.Resource, Actions: collect.Map(entry.Actions, acl.ActionName),
					SourceIPs: entry.SourceIps, Decision: decisions.of(entry.Deny)})
			}
		}
		if len(policy.Entries) > 0 {
			policies = append(policies, policy)
		}
	}
	return policies
}
