package registry

import (
	"errors"
	"io/fs"
	"log/slog"
	"path/filepath"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/internal/actorkit"
	"github.com/troupemq/troupe/storage/vfs"
)

// savePause is the least time between two writes of a file.
const savePause = time.Second

// table is what a tableFile keeps a copy of. Only the actor calls its methods.
type table interface {
	// changes counts the changes so far.
	changes() uint64
	snapshot() proto.Message
	// restore takes in a marshalled snapshot.
	restore(data []byte, now time.Time) error
}

// tableFile keeps a copy of one of the registry's tables beside the key-value config.
// Brokers that run restore what it lacks, so no failure of it is fatal.
type tableFile struct {
	fsys vfs.FS
	log  *slog.Logger
	path string
	// holds says what is in the table, for the log.
	holds string
	table func() table

	// The actor owns these. saved is the serial of the table in the file.
	saved  uint64
	failed bool
	// saving: the file is being written, or has just been.
	saving bool

	// writing keeps a write outside the actor apart from the last one, at the stop. It guards written.
	writing sync.Mutex
	written uint64
}

func newTableFile(config Config, name, holds string, table func() table) *tableFile {
	return &tableFile{fsys: config.FS, log: config.Log, path: filepath.Join(filepath.Dir(config.ValuesPath), name), holds: holds, table: table}
}

// load fills the table from the file.
func (f *tableFile) load(now time.Time) {
	f.writing.Lock()
	defer f.writing.Unlock()
	data, err := vfs.ReadFile(f.fsys, f.path)
	if err == nil {
		err = f.table().restore(data, now)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		f.log.Warn("cannot read "+f.holds+"; the brokers that run will say that again", "file", f.path, "error", err)
	}
	f.saved = f.table().changes()
	f.written = f.saved
}

// save writes the file outside the actor, if it is out of date.
func (f *tableFile) save(ctx *actorkit.Context) {
	serial := f.table().changes()
	if f.saving || f.saved == serial {
		return
	}
	contents := f.table().snapshot()
	f.saving = true
	ctx.Go(func() error { return f.write(contents, serial) }, func(err error) {
		f.onSaved(serial, err)
		ctx.After(savePause, func() {
			f.saving = false
			f.save(ctx)
		})
	})
}

// resume goes on saving in a new instance of the actor, which will not hear of the last one's write.
func (f *tableFile) resume(ctx *actorkit.Context) {
	f.saving = false
	f.save(ctx)
}

// saveNow writes the file inside the actor, which is stopping.
func (f *tableFile) saveNow() {
	serial := f.table().changes()
	f.onSaved(serial, f.write(f.table().snapshot(), serial))
}

// write replaces the file, unless that has the table at this serial or a later one.
func (f *tableFile) write(contents proto.Message, serial uint64) error {
	f.writing.Lock()
	defer f.writing.Unlock()
	if serial <= f.written {
		return nil
	}
	data, err := proto.Marshal(contents)
	if err != nil {
		return err
	}
	if err := replaceFile(f.fsys, f.path, data); err != nil {
		return err
	}
	f.written = serial
	return nil
}

func (f *tableFile) onSaved(serial uint64, err error) {
	if err == nil {
		f.saved = serial
	} else if !f.failed {
		f.log.Warn("cannot save "+f.holds+"; after a restart this name server knows only what running brokers tell it", "file", f.path, "error", err)
	}
	f.failed = err != nil
}
