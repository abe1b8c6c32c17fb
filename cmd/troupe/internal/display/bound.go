package display

// Bound says how a figure may differ from the truth. The zero value is for an exact one.
type Bound struct {
	// UpTo: some of what it counts may not apply. AtLeast: it lacks the part of a broker that does not answer.
	UpTo, AtLeast bool
}

// Mark puts the words of the bound round a figure. An empty one, or the dash that stands for none, stays as it is.
func (b Bound) Mark(figure string) string {
	switch {
	case figure == "" || figure == "-":
		return figure
	case b.UpTo && b.AtLeast:
		return "up to " + figure + " where known"
	case b.UpTo:
		return "up to " + figure
	case b.AtLeast:
		return "at least " + figure
	}
	return figure
}
