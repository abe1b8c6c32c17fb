// Package e2e tests the troupe binary from outside, with the SDK, RocketMQ's official Go client and,
// for what that client cannot say, with the lean one. Under -race the binary has the race
// detector too, and a race in it fails the test.
//
// The tests themselves can be checked against Apache RocketMQ, given Maven and a JDK. Those
// named TestCompatible… pass there as well; the rest are promises of Troupe's own.
//
//	go test ./cmd/e2e -run TestCompatible -rocketmq
package e2e
