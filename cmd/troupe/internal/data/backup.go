package data

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupemq/troupe/cmd/internal/admin"
	"github.com/troupemq/troupe/cmd/troupe/internal/cli"
	"github.com/troupemq/troupe/cmd/troupe/internal/display"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/messages/collect"
	"github.com/troupemq/troupe/storage"
	"github.com/troupemq/troupe/storage/datadir"
	"github.com/troupemq/troupe/storage/frame"
	"github.com/troupemq/troupe/storage/inspect"
	"github.com/troupemq/troupe/storage/vfs"
)

const (
	backupSegmentBytes = 1 << 30
	progressPause      = 2 * time.Second
)

func BackupCommand() *cobra.Command {
	var name string
	cmd := cli.WithBrokers(&cobra.Command{
		Use:   "backup DIR",
		Short: "Copy a running broker to a new folder that a broker can start from",
		Long: `Copy a running broker to a new folder that a broker can start from.

The copy is the broker as it was at one moment, with all that it had acknowledged
when the command began. The folder appears only when the copy is whole. The exit
status is 2 if the broker's log is damaged, so that the copy lacks what is listed.`,
		Example: `  troupe backup /backups/2026-01-05
  troupe backup /backups/broker-b --broker broker-b -n 10.0.0.1:9876
  troupe store verify /backups/2026-01-05`,
	}, 1, 1, func(ctx context.Context, run *cli.Run, args []string) error {
		return backUp(ctx, run, name, filepath.Clean(args[0]))
	})
	cmd.Flags().StringVar(&name, "broker", "", "the broker's `name`, if there are several")
	cmd.Flags().Lookup("json").Usage = "print the result as JSON"
	return cmd
}

func backUp(ctx context.Context, run *cli.Run, name, dir string) error {
	parent := filepath.Dir(dir)
	unwritable := func(err error) error {
		return fmt.Errorf("cannot make a backup in %s: %w", parent, vfs.ExplainDeniedIn(err, parent))
	}
	if _, err := os.Lstat(dir); errors.Is(err, fs.ErrPermission) {
		return unwritable(err)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return errors.Join(fmt.Errorf("%s is in the way; a backup goes to a new folder", dir), err)
	}
	source, err := chooseSource(ctx, run, name)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return unwritable(err)
	}
	partial, err := os.MkdirTemp(parent, filepath.Base(dir)+".partial-")
	if err != nil {
		return unwritable(err)
	}
	defer os.RemoveAll(partial)
	copied, err := copyLog(ctx, run, source.Head.Host, partial)
	var verdict *inspect.Verdict
	if err == nil {
		verdict, err = inspect.Verify(ctx, vfs.OS{}, partial)
	}
	if err == nil {
		err = os.Rename(partial, dir)
	}
	if err == nil {
		err = vfs.OS{}.SyncDir(parent)
	}
	if err != nil {
		return fmt.Errorf("no backup was made: %w", err)
	}
	result := struct {
		Broker string `json:"broker"`
		Dir    string `json:"dir"`
		Bytes  int64  `json:"bytes"`
	}{source.Name, dir, copied}
	_ = run.Conclude(result, "Copied %d bytes of %s to %s.", copied, source.Name, dir) // the backup is made even if nobody reads this
	if len(verdict.Damage) > 0 {
		for _, lost := range verdict.Lost {
			display.Note(run.Cmd, "lost: %s", lost)
		}
		return cli.IncompleteError{Err: fmt.Errorf("the broker's log is damaged, so the backup lacks records; keep the earlier ones, and see troupe store verify %s", dir)}
	}
	return nil
}

func chooseSource(ctx context.Context, run *cli.Run, name string) (*admin.Group, error) {
	groups, err := run.Groups(ctx, name)
	switch {
	case err != nil:
		return nil, err
	case len(groups) != 1:
		names := collect.Map(groups, func(g *admin.Group) string { return g.Name })
		return nil, fmt.Errorf("the name server knows %d brokers %v; a backup is of one, which --broker names", len(groups), names)
	case groups[0].Head == nil:
		return nil, fmt.Errorf("%s has no master or leader that answers", groups[0].Name)
	}
	return groups[0], nil
}

// copyLog fills a new folder as a slave does. The log is all that a broker needs, and each entry is checked on its way in.
func copyLog(ctx context.Context, run *cli.Run, address, dir string) (copied int64, err error) {
	fetch := func(request *messages.CopyLog) (*messages.Fetched, error) {
		return admin.Retry(ctx, func() (*messages.Fetched, error) {
			return admin.AskBroker[*messages.Fetched](ctx, run.Client, address, request)
		})
	}
	first, err := fetch(new(messages.CopyLog))
	if err != nil {
		return 0, err
	}
	folder, err := datadir.Claim(vfs.OS{}, dir)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, folder.Release(err == nil)) }()
	store, err := openBlank(folder, first.Shape)
	if err != nil {
		return 0, err
	}
	defer store.Close()
	shape, told := first.Shape, time.Now()
	for data := []byte(nil); store.Log.End() < shape.End; {
		piece, err := fetch(&messages.CopyLog{LogId: shape.LogId, LogOffset: store.Log.End(), End: shape.End, SkipBytes: int64(len(data))})
		if err != nil {
			return 0, err
		}
		data = append(data, piece.Entries...)
		for !piece.More && len(data) > 0 {
			entry, err := frame.InspectEntry(data)
			if err == nil {
				err = store.Log.Replication.Append(data[:entry.Length])
			}
			if err != nil {
				return 0, err
			}
			data = data[entry.Length:]
		}
		if time.Since(told) > progressPause {
			display.Note(run.Cmd, "copied %d of %d MiB", (store.Log.End()-shape.Start)>>20, (shape.End-shape.Start)>>20)
			told = time.Now()
		}
	}
	return shape.End - shape.Start, errors.Join(store.SyncAndMark(), store.MarkTailLost())
}

// openBlank opens an empty store that goes on from the start of another log.
func openBlank(folder *datadir.Dir, shape *messages.LogShape) (*storage.Store, error) {
	options := storage.Options{SegmentBytes: backupSegmentBytes, Random: rand.Uint64, Log: slog.New(slog.DiscardHandler)}
	store, _, err := storage.Open(folder, options, nil)
	if err != nil {
		return nil, err
	}
	if err := store.Reset(shape); err != nil {
		return nil, err
	}
	store, _, err = storage.Open(folder, options, nil)
	return store, err
}
