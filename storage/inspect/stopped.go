// Package inspect verifies and dumps a data folder that no broker is using. It changes nothing.
package inspect

import (
	"errors"
	"fmt"
	"log/slog"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/datadir"
	"github.com/troupemq/troupe/storage/vfs"
)

// stopped is a data folder that is only read, seen as recovery would see it.
type stopped struct {
	dir     *datadir.Dir
	log     *commitlog.Log
	found   *commitlog.Found
	foreign []string
	// checkpoint is nil unless recovery would start from it.
	checkpoint *messages.Checkpoint
	torn       commitlog.Extent
}

// readStopped opens the log of a data folder, and keeps brokers out until close.
func readStopped(fsys vfs.FS, dir string) (*stopped, error) {
	f, err := datadir.OpenStopped(fsys, dir)
	if err != nil {
		return nil, err
	}
	s := &stopped{dir: f}
	if err := s.findLog(); err != nil {
		_ = f.Release(false)
		return nil, err
	}
	return s, nil
}

func (s *stopped) findLog() (err error) {
	f := s.dir
	s.found, err = f.FindLog()
	if cause := errors.Unwrap(err); cause != nil { // FindLog speaks of writing
		return fmt.Errorf("cannot read the data folder: %w", cause)
	} else if err != nil {
		return err
	}
	if s.found.StateLost && len(s.found.Segments) == 0 {
		return fmt.Errorf("%s is not a data folder: it has no %s file and no segment in %s", f.Root, commitlog.StateFile, commitlog.LogDir)
	}
	s.foreign, err = s.found.SkipForeign()
	if err != nil {
		return err
	}
	checkpoint := f.ReadCheckpoint(s.found.LogID(), slog.New(slog.DiscardHandler))
	s.log, s.torn, err = commitlog.OpenReadOnly(s.found, checkpoint.GetLogOffset())
	if err == nil && checkpoint.GetLogOffset() >= s.log.Start() {
		s.checkpoint = checkpoint
	}
	return err
}

func (s *stopped) close() {
	s.log.Close()
	_ = s.dir.Release(false)
}
