package storage

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"sync"
)

const (
	// maxDamageReports keeps a ruined segment from flooding the log, or memory.
	maxDamageReports = 1000
	// Damage past this many stretches is met again once those are dealt with.
	maxWanted = 4096
)

// ErrRepairing is the result of a read that must wait for damage to be repaired from a peer.
var ErrRepairing = errors.New("the commit log is damaged, and is being repaired from another broker")

// damagedPlace is a stretch of the log that should hold records and does not.
type damagedPlace struct {
	// Segment is the file's path, and Byte the position in it.
	Segment string
	Byte    int64
	Length  int64
	// Missing: there is no such file.
	Missing bool
}

func (d damagedPlace) String() string {
	if d.Missing {
		return fmt.Sprintf("segment %s is missing, and %d bytes with it", d.Segment, d.Length)
	}
	return fmt.Sprintf("segment %s, byte %d: %d bytes are damaged or missing", d.Segment, d.Byte, d.Length)
}

func (l *commitLog) damageAt(logOffset, length int64) damagedPlace {
	segments := l.list()
	if i := segmentIndex(segments, logOffset); i >= 0 {
		return damagedPlace{Segment: segments[i].path, Byte: segments[i].position(logOffset), Length: length}
	}
	return damagedPlace{Segment: filepath.Join(l.dir, offsetName(logOffset)), Length: length}
}

// describe also looks whether the file is there.
func (l *commitLog) describe(bad extent) damagedPlace {
	damage := l.damageAt(bad.from, bad.length())
	file, err := l.fsys.Open(damage.Segment, false)
	if damage.Missing = errors.Is(err, fs.ErrNotExist); err == nil {
		_ = file.Close()
	}
	return damage
}

// losses is the damage that no peer could repair. It outlives an opening of the store, but not the process.
type losses struct {
	mu   sync.Mutex
	lost extents
}

func (l *losses) list() extents {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lost
}

func (l *losses) update(change func(extents, extent) extents, s extent) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lost = change(l.lost, s)
}

// wants is the damage that waits for a peer's copy.
type wants struct {
	mu     sync.Mutex
	wanted extents
	notify func()
}

// OnDamage names a function that readers call, on their own goroutines, when they add to what Spine.Wanted gives.
func (s *Store) OnDamage(notify func()) {
	s.wants.mu.Lock()
	defer s.wants.mu.Unlock()
	s.wants.notify = notify
}

// wanted leaves out what retention has deleted.
func (s *Store) wanted() extents {
	s.wants.mu.Lock()
	defer s.wants.mu.Unlock()
	s.wants.wanted = s.wants.wanted.without(extent{0, s.Start()})
	return s.wants.wanted
}

// Repairing reports whether any damage waits for a peer's copy.
func (s *Store) Repairing() bool { return len(s.wanted()) > 0 }

func (s *Store) unwant(settled extent) {
	s.wants.mu.Lock()
	defer s.wants.mu.Unlock()
	s.wants.wanted = s.wants.wanted.without(settled)
}

// meet takes note of damage in the applied log that begins and ends where frames do.
// It returns nil if the reader is to pass over it, and otherwise ErrRepairing.
func (s *Store) meet(bad extent) error {
	var open extents
	if s.hasPeers.Load() {
		open = extents{bad}
		for _, lost := range s.folder.losses.list().after(bad.from) {
			if lost.from >= bad.to {
				break
			}
			open = open.without(lost)
		}
	}
	if len(open) == 0 {
		s.report(bad)
		return nil
	}
	s.markPast(bad)
	if s.want(open) {
		s.logger.Warn("the commit log is damaged; asking the other brokers of the group for their copy", "where", s.log.describe(bad).String())
	}
	return fmt.Errorf("storage: %w", ErrRepairing)
}

// want reports whether any of it is news.
func (s *Store) want(open extents) bool {
	w := &s.wants
	w.mu.Lock()
	defer w.mu.Unlock()
	before := w.wanted
	for _, part := range open {
		if len(w.wanted) < maxWanted {
			w.wanted = w.wanted.with(part)
		}
	}
	news := !slices.Equal(before, w.wanted)
	if news && w.notify != nil {
		w.notify()
	}
	return news
}

// suspect is meet for a reader of a broker with peers that has found no sound frame at a log
// offset. If it returns nil the reader looks once more, since a repair may just have ended.
func (s *Store) suspect(logOffset int64) error {
	if s.wanted().have(logOffset) {
		return fmt.Errorf("storage: %w", ErrRepairing)
	} else if s.folder.losses.list().have(logOffset) {
		return nil
	}
	_, from, err := s.headerBefore(logOffset + 1)
	if err != nil {
		return err
	}
	err = s.log.traverse(from, s.Applied(), func(_ frame, at int64) error {
		if at >= logOffset {
			return errEnough
		}
		return nil
	}, func(bad extent) error {
		if bad.from <= logOffset && logOffset < bad.to {
			return s.meet(bad)
		}
		return nil
	})
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}

// readFrame returns the sound frame that read finds at a log offset, or nil if there is none and no peer has one.
func (s *Store) readFrame(reader *logReader, logOffset int64, read func() ([]byte, error)) (frame, error) {
	for suspected := !s.hasPeers.Load(); ; suspected = true {
		data, err := read()
		if f := soundFrame(data, s.log.id, logOffset); f != nil || err != nil || suspected {
			return f, err
		}
		reader.close()
		if err := s.suspect(logOffset); err != nil {
			return nil, err
		}
	}
}

// Losses describes up to count of the stretches that have been reported lost.
func (s *Store) Losses(count int) (places []string) {
	s.reported.Range(func(bad, _ any) bool {
		if stretch := bad.(extent); stretch.to > s.Start() {
			places = append(places, s.log.describe(stretch).String())
		}
		return len(places) < count
	})
	slices.Sort(places)
	return places
}

// report says that a stretch is lost.
func (s *Store) report(bad extent) {
	s.markPast(bad)
	if s.reports.Load() >= maxDamageReports {
		return
	}
	if _, again := s.reported.LoadOrStore(bad, nil); !again {
		s.logger.Error("the commit log is damaged; the messages there are lost and will not be delivered", "where", s.log.describe(bad).String())
		if s.reports.Add(1) == maxDamageReports {
			s.logger.Error("further damage to the commit log will not be listed", "folder", s.log.dir)
		}
	}
}
