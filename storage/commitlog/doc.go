// Package commitlog keeps the commit log: the entries of package frame, in a run of
// segment files, and the state file that says how far they are synced. It appends, syncs, reads,
// cuts and repairs the log, and knows nothing of what is derived from it. docs/internals/storage.md gives the formats.
//
//   - Writing: log.go, state.go, truncate.go.
//   - Reading: reader.go for single frames, scan.go for runs of them and for whole entries.
//   - Opening: find.go, open.go and replay.go, in that order.
//   - Replication: replicastate.go, replication.go.
//   - Damage: damage.go notes it and fills it from a peer, rebuild.go makes entries
//     round what is lost, and scrub.go looks for it.
package commitlog
