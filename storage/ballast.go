package storage

import (
	"crypto/rand"
	"errors"

	"github.com/troupemq/troupe/storage/vfs"
)

// ballastFile takes up space that the broker can still get when another program has filled the disk.
const ballastFile = "ballast"

// Ballast gives the ballast's size, and the size that it should have: enough
// for a few snapshots and checkpoints, and for carrying some timers.
func (s *Store) Ballast(space vfs.Space) (haveBytes, fullBytes int64, err error) {
	entries, err := s.folder.fsys.List(s.folder.dir)
	fullBytes = max(256<<10, s.log.segmentBytes/256)
	for _, entry := range entries {
		switch entry.Name {
		case ballastFile:
			haveBytes = entry.Bytes
		case checkpointFile:
			fullBytes += 8 * entry.Bytes
		}
	}
	return haveBytes, min(fullBytes, ReserveBytes(space)/4), err
}

// SetBallast resizes the ballast. It works on a store that has failed, too.
func (s *Store) SetBallast(bytes int64) (err error) {
	file, err := s.folder.fsys.Open(s.folder.path(ballastFile), true)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	size, err := file.Size()
	if err != nil {
		return err
	} else if size >= bytes {
		return file.Truncate(bytes)
	}
	for piece := make([]byte, min(bytes-size, 1<<20)); size < bytes && err == nil; size += int64(len(piece)) {
		_, _ = rand.Read(piece) // a volume that compresses would store no zeros
		_, err = file.WriteAt(piece[:min(int64(len(piece)), bytes-size)], size)
	}
	return err
}
