// Package e2e holds the tests of the troupe binary from outside, in a folder for each area.
// They use the SDK, RocketMQ's official Go client and, for what that client cannot say,
// rmqclient. Under -race the binary has the race detector too, and a race in it fails the test.
//
// The tests in compat can themselves be checked against Apache RocketMQ, given Maven and a JDK.
// Those named TestCompatible… pass there as well; the rest are promises of Troupe's own.
//
//	go test ./cmd/e2e/compat -run TestCompatible -rocketmq
package e2e
