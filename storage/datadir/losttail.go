package datadir

import (
	"errors"
	"log/slog"

	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/vfs"
)

const (
	// LostTailFile is empty. It is there from when the log may have lost its tail until a jump of the offsets is durable.
	LostTailFile = "lost-tail"
	// RewindsFile is format 1's sign of the same.
	RewindsFile = "rewinds"
	// originFile holds its own vfs.Identity, which a copy of the file does not share.
	originFile = "origin"
)

// MarkTailLost makes the marker of a lost tail. It needs no free space.
func (f *Dir) MarkTailLost() error {
	file, err := f.FS.Open(f.Path(LostTailFile), true)
	if err != nil {
		return err
	}
	return errors.Join(file.Close(), f.FS.SyncDir(f.Root))
}

// IsCopy reports whether the folder was copied or restored. The original may have gone on since.
func (f *Dir) IsCopy() bool {
	recorded, _ := vfs.ReadFile(f.FS, f.Path(originFile))
	return len(recorded) > 0 && string(recorded) != vfs.Identity(f.FS, f.Path(originFile))
}

// RecordOrigin makes a new file at each start, so that an older one that is copied over it shows too.
// A disk with no room for it costs only that knowledge.
func (f *Dir) RecordOrigin() {
	if vfs.Identity(f.FS, f.Root) == "" {
		return
	}
	path := f.Path(originFile)
	_ = f.FS.RemoveAll(path)
	if file, err := f.FS.Open(path, true); err == nil {
		_, _ = file.WriteAt([]byte(vfs.Identity(f.FS, path)), 0)
		_ = file.Close()
	}
}

// markOldBackup gives a backup that release 1 made the sign of a lost tail, which later ones
// are made with. Such a folder was closed cleanly, and yet has its checkpoint at the start of
// its log, since only a broker applies entries. This must come before the folder is marked as in use.
func (f *Dir) markOldBackup() error {
	found, err := commitlog.Find(f.FS, f.Root)
	if err != nil {
		return err
	}
	synced := found.FirstFormatMaster()
	if synced.Length() <= 0 {
		return nil
	}
	aborted, err := f.Has(AbortFile)
	if err != nil || aborted {
		return err
	}
	checkpoint := f.ReadCheckpoint(found.LogID(), slog.New(slog.DiscardHandler))
	if checkpoint == nil || checkpoint.LogOffset != synced.From {
		return nil
	}
	return f.MarkTailLost()
}
