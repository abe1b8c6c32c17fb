// Package messages holds everything that Troupe's actors say to each other, as
// protobuf types generated from the files under proto/, and the one codec for a
// message record, its ids and its tag hash.
//
// A message is never changed once it is sent. Each request names its answer in
// its comment, and any request may be answered with an [Error] instead.
//
// An asker that has several requests under way numbers them in the RequestId of
// the sender PID. The answer is sent to that PID and carries the same PID as its
// own sender, so the asker reads the number back from there. A request without a
// sender is carried out and not answered.
package messages

//go:generate go run -C internal/generate .
