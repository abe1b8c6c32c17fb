package cli

import (
	"fmt"
	"slices"
	"strings"
)

// Pick finds the choices that a comma-separated list names. The list "all" names every one.
func Pick[T fmt.Stringer](choices []T, list string) (picked []T, err error) {
	if list == "all" {
		return choices, nil
	}
	for name := range strings.SplitSeq(list, ",") {
		i := slices.IndexFunc(choices, func(choice T) bool { return strings.EqualFold(choice.String(), strings.TrimSpace(name)) })
		if i < 0 {
			return nil, fmt.Errorf("%q is none of %s", name, Names(choices))
		}
		picked = append(picked, choices[i])
	}
	return picked, nil
}

// Names is the list that names every choice.
func Names[T fmt.Stringer](choices []T) string {
	names := make([]string, len(choices))
	for i, choice := range choices {
		names[i] = choice.String()
	}
	return strings.Join(names, ",")
}
