// Package local has the messages that pass between the actors of one process.
//
// None of them is stored or crosses the link, so they may change freely. Their
// sources are in messages/proto/troupe/local.
package local
