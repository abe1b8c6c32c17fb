// Package storage opens a broker's data folder, recovers it and writes its checkpoints. It has no
// actors and no network. docs/internals/storage.md gives the formats.
//
//	folder, err := datadir.Claim(vfs.OS{}, dir)
//	store, state, err := storage.Open(folder, options, nil) // recovers
//	entry := store.NewEntry(state, nil, nowMS)
//	entry.AddMessage(state.Topic("orders"), queueID, record, nil)
//	written, err := store.Append(entry)
//	err = store.Log.Sync()
//
// A [Store] hands out its parts, each of which is a package:
//
//   - commitlog is the log, which is the truth. All else is derived from it.
//   - frame is the format of its bytes.
//   - ledger is what the log says, apart from the messages themselves.
//   - consumequeue, keyindex and timerindex find messages by queue offset, key and due time.
//   - datadir has the folder's lock, markers and small files, and configjson its config/ folder.
//   - inspect verifies and dumps a folder that no broker is using, and vfs is the file system.
//
// Each part has one owner. One goroutine appends, one syncs, and one owns each queue and
// each ledger. Those who only read messages take the store's [Reader].
package storage
