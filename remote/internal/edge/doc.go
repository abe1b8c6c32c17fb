// Package edge has what every gateway needs between its sockets and the actors, so that
// a gateway itself only translates. A request meets its parts in this order:
//
//   - [Caller] decides whether the peer may ask it.
//   - [Credits] admits a send, makes it wait, or refuses it.
//   - [Calls] keeps the request until its answer or its deadline, and counts it against the caps.
//   - [Backlog] counts the reply until the peer has read it.
//
// All three charge the node's memory budget, and [StallWatch] ends a peer that sits on what others wait for.
// They start no goroutine, and are handed their limits and, apart from the watch, the time.
package edge
