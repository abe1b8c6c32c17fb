package datadir

import (
	"errors"
	"math/rand/v2"

	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/vfs"
)

// BallastFile takes up space that the broker can still get when another program has filled the disk.
const BallastFile = "ballast"

// Ballast gives the ballast's size, and the size that it should have: enough
// for a few snapshots and checkpoints, and for carrying some timers.
func (f *Dir) Ballast(space vfs.Space, segmentBytes int64) (haveBytes, fullBytes int64, err error) {
	entries, err := f.FS.List(f.Root)
	fullBytes = max(256<<10, segmentBytes/256) + 8*f.checkpointBytes.Load()
	for _, entry := range entries {
		if entry.Name == BallastFile {
			haveBytes = entry.Bytes
		}
	}
	return haveBytes, min(fullBytes, commitlog.ReserveBytes(space)/4), err
}

// SetBallast resizes the ballast. It works on a store that has failed, too.
func (f *Dir) SetBallast(bytes int64, random func() uint64) (err error) {
	file, err := f.FS.Open(f.Path(BallastFile), true)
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
	noise := rand.NewChaCha8([32]byte(be.AppendUint64(make([]byte, 24), random()))) // a volume that compresses would store no zeros
	piece := make([]byte, min(bytes-size, 1<<20))
	for ; size < bytes && err == nil; size += int64(len(piece)) {
		_, _ = noise.Read(piece)
		_, err = file.WriteAt(piece[:min(int64(len(piece)), bytes-size)], size)
	}
	return err
}
