package budget

// Account is what one owner holds of a share. The owner says how much that is whenever its state
// has changed, and 0 when it ends, so no path can forget to return a part. It is not safe for concurrent use.
type Account struct {
	share *Share
	bytes int64
}

// NewAccount returns one that holds nothing.
func (s *Share) NewAccount() *Account { return &Account{share: s} }

// Bytes is what the account holds.
func (a *Account) Bytes() int64 { return a.bytes }

// TryTake adds to the account if the share has room, and reports whether it had.
func (a *Account) TryTake(bytes int64) bool {
	taken := a.share.TryTake(bytes)
	if taken {
		a.bytes += bytes
	}
	return taken
}

// Set makes the account hold so much, whether or not there is room.
func (a *Account) Set(bytes int64) {
	switch {
	case bytes > a.bytes:
		a.share.Add(bytes - a.bytes)
	case bytes < a.bytes:
		a.share.Return(a.bytes - bytes)
	}
	a.bytes = bytes
}
