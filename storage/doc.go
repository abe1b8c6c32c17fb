// Package storage keeps a broker's files: the commit log, which is the truth, and
// the consume queues and checkpoint, which are derived from it. It has no actors
// and no network. docs/storage.md gives the formats.
//
//	folder, err := storage.Claim(vfs.OS{}, dir)
//	store, ledger, err := folder.Open(options, nil) // recovers
//	entry := store.NewEntry(ledger, nil, now)
//	entry.AddMessage(ledger.Topic("orders"), queueID, record, nil)
//	written, err := store.Append(entry)
//	err = store.Sync()
//
// Each part has one owner. One goroutine appends, one syncs, and one owns each
// [Queue] and each [Ledger]; any may read.
package storage
