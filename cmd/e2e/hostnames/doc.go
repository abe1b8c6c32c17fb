// Package hostnames tests host names that only some processes can resolve, and whose addresses change:
//
//	go test -tags deploy ./cmd/e2e/hostnames
//
// The tests run in Linux namespaces of their own, with no network but loopback,
// where each process can be given a file in place of /etc/hosts. They need unshare, mount and ip.
package hostnames
