// Package gather is how the store reads many records from a file at once, where the system allows.
package gather

// File is one that can read many small spans for the price of a few.
type File interface {
	// Gather copies one or more spans, which are in rising order, one after the other. If it
	// reports false, as it does when that would wait for the disk, they must be read with ReadAt.
	Gather(into []byte, spans []Span) bool
}

// Span is a stretch of a file.
type Span struct {
	At    int64
	Bytes int
}
