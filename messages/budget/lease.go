package budget

import (
	"runtime"
	"sync/atomic"
)

// Lease is bytes of a share that travel with a message. Its last holder releases it. If the message is
// dropped instead, the bytes come back when the garbage collector finds the lease, so none is lost for good.
type Lease struct {
	taken   taken
	cleanup runtime.Cleanup
	ended   atomic.Bool
}

type taken struct {
	share *Share
	bytes int64
}

func (t taken) giveBack() { t.share.Return(t.bytes) }

// Lease takes charge of bytes that have been taken from the share.
func (s *Share) Lease(takenBytes int64) *Lease {
	l := &Lease{taken: taken{s, takenBytes}}
	l.cleanup = runtime.AddCleanup(l, taken.giveBack, l.taken)
	return l
}

// Release returns the bytes. It does nothing the second time, or for nil.
func (l *Lease) Release() {
	if l == nil || l.ended.Swap(true) {
		return
	}
	l.cleanup.Stop()
	l.taken.giveBack()
	runtime.KeepAlive(l) // or the cleanup might be under way before it is stopped
}

// AddLease counts bytes that are held already, as [Share.Add] does, and takes charge of them. It returns nil for none.
func (s *Share) AddLease(bytes int) *Lease {
	if bytes == 0 {
		return nil
	}
	s.Add(int64(bytes))
	return s.Lease(int64(bytes))
}
