package access

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// span is the values that one part of an address may have.
type span struct{ least, most uint64 }

// addresses is a white list. A pattern has four spans for IPv4 and eight for IPv6.
type addresses [][]span

func (list addresses) has(address netip.Addr) bool {
	if len(list) == 0 {
		return false
	}
	bytes := address.Unmap().AsSlice()
	return slices.ContainsFunc(list, func(pattern []span) bool {
		sameFamily := len(bytes) == 4 && len(pattern) == 4 || len(bytes) == 16 && len(pattern) == 8
		if !sameFamily {
			return false
		}
		for i, allowed := range pattern {
			part := uint64(bytes[i])
			if len(pattern) == 8 {
				part = uint64(bytes[2*i])<<8 | uint64(bytes[2*i+1])
			}
			if part < allowed.least || part > allowed.most {
				return false
			}
		}
		return true
	})
}

// parseAddresses reads the forms of RocketMQ's RemoteAddressStrategyFactory.
func parseAddresses(text string) (list addresses, ok bool) {
	text = strings.ReplaceAll(text, " ", "")
	switch text {
	case "":
		return nil, true
	case "*", "*.*.*.*", "*:*:*:*:*:*:*:*":
		return addresses{slices.Repeat([]span{{0, 0xff}}, 4), slices.Repeat([]span{{0, 0xffff}}, 8)}, true
	}
	head, choices := "", text
	if before, after, braced := strings.Cut(text, "{"); braced {
		if !strings.HasSuffix(after, "}") {
			return nil, false
		}
		head, choices = before, after[:len(after)-1]
	}
	for choice := range strings.SplitSeq(choices, ",") {
		pattern, ok := parsePattern(head + choice)
		if !ok {
			return nil, false
		}
		list = append(list, pattern)
	}
	return list, true
}

func parsePattern(text string) (pattern []span, ok bool) {
	separator, count, base, bits := ".", 4, 10, 8
	if strings.Contains(text, ":") {
		separator, count, base, bits = ":", 8, 16, 16
	}
	parts := strings.Split(text, separator)
	if before, after, short := strings.Cut(text, "::"); short {
		colon := func(r rune) bool { return r == ':' }
		head, tail := strings.FieldsFunc(before, colon), strings.FieldsFunc(after, colon)
		parts = slices.Concat(head, slices.Repeat([]string{"0"}, max(count-len(head)-len(tail), 1)), tail)
	}
	for len(parts) < count && parts[len(parts)-1] == "*" {
		parts = append(parts, "*")
	}
	for _, part := range parts {
		if part == "*" {
			pattern = append(pattern, span{0, 1<<bits - 1})
			continue
		}
		from, to, ranged := strings.Cut(part, "-")
		if !ranged {
			to = from
		}
		least, fromErr := strconv.ParseUint(from, base, bits)
		most, toErr := strconv.ParseUint(to, base, bits)
		if fromErr != nil || toErr != nil || least > most {
			return nil, false
		}
		pattern = append(pattern, span{least, most})
	}
	return pattern, len(pattern) == count
}
