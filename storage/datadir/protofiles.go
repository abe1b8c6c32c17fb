package datadir

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/frame"
	"github.com/troupemq/troupe/storage/vfs"
)

// Each of these files is its magic, a checksum of the rest, and one protobuf message.
const (
	settingsFile  = "settings"
	settingsMagic = "TROUPSET"
	clockFile     = "clock"
	clockMagic    = "TROUPCLK"
)

// ErrDamagedSettings means that the settings file fails its checksum.
var ErrDamagedSettings = errors.New("the file is damaged")

// NodeSettings reads what SaveNodeSettings last wrote. It returns nil if there is no such file.
func (f *Dir) NodeSettings() (*messages.NodeSettings, error) {
	settings := new(messages.NodeSettings)
	data, err := vfs.ReadFile(f.FS, f.Path(settingsFile))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err != nil:
		return nil, err
	case !decode(data, settingsMagic, settings):
		return nil, fmt.Errorf("%s: %w", f.Path(settingsFile), ErrDamagedSettings)
	}
	return settings, nil
}

// SaveNodeSettings replaces the settings file, and syncs it.
func (f *Dir) SaveNodeSettings(settings *messages.NodeSettings) error {
	return f.save(settingsFile, settingsMagic, settings)
}

// SaveClock replaces the reading that the next start goes on from.
func (f *Dir) SaveClock(reading *messages.ClockReading) error {
	return f.save(clockFile, clockMagic, reading)
}

// SavedClock returns nil unless there is an intact reading. Without one, messages are only kept for longer.
func (f *Dir) SavedClock() *messages.ClockReading {
	reading := new(messages.ClockReading)
	data, err := vfs.ReadFile(f.FS, f.Path(clockFile))
	if err != nil || !decode(data, clockMagic, reading) {
		return nil
	}
	return reading
}

// WriteCheckpoint replaces the checkpoint of a log. Its file has the format after the magic.
func (f *Dir) WriteCheckpoint(logID uint64, checkpoint *messages.Checkpoint) error {
	f.noteCheckpointSize(checkpoint)
	// Two encodings end to end decode as one message, which spares a copy.
	return f.save(CheckpointFile, checkpointPrefix(commitlog.Format), checkpoint, &messages.Checkpoint{LogId: logID})
}

// noteCheckpointSize is for the ballast. It leaves out the queues' tails, which no snapshot has.
func (f *Dir) noteCheckpointSize(c *messages.Checkpoint) {
	size := proto.Size(&messages.Checkpoint{State: c.State, Timers: c.Timers, QueueStarts: c.QueueStarts, QueueHoles: c.QueueHoles, DeadLetters: c.DeadLetters})
	f.checkpointBytes.Store(int64(size))
}

func checkpointPrefix(format uint32) string {
	return string(be.AppendUint32([]byte("TROUPCHK"), format))
}

// ReadCheckpoint returns nil unless there is an intact checkpoint of this log.
func (f *Dir) ReadCheckpoint(logID uint64, log *slog.Logger) *messages.Checkpoint {
	data, err := vfs.ReadFile(f.FS, f.Path(CheckpointFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	checkpoint := new(messages.Checkpoint)
	for format := uint32(commitlog.FirstFormat); format <= commitlog.Format && err == nil; format++ {
		if decode(data, checkpointPrefix(format), checkpoint) && checkpoint.LogId == logID {
			f.noteCheckpointSize(checkpoint)
			return checkpoint
		}
	}
	log.Warn("the checkpoint is damaged; reading the whole commit log", "file", f.Path(CheckpointFile))
	return nil
}

func (f *Dir) save(name, prefix string, parts ...proto.Message) (err error) {
	data := append([]byte(prefix), 0, 0, 0, 0)
	for _, part := range parts {
		data, err = proto.MarshalOptions{Deterministic: true}.MarshalAppend(data, part)
		if err != nil {
			return err
		}
	}
	be.PutUint32(data[len(prefix):], frame.Checksum(data[len(prefix)+4:]))
	return vfs.Replace(f.FS, f.Path(name), data)
}

// decode reports whether data is an intact file with a prefix, and fills in its message.
func decode(data []byte, prefix string, message proto.Message) bool {
	rest, found := bytes.CutPrefix(data, []byte(prefix))
	return found && len(rest) >= 4 && be.Uint32(rest) == frame.Checksum(rest[4:]) && proto.Unmarshal(rest[4:], message) == nil
}
