// Package browser tests the web console in headless Chromium, against a real cluster.
// It needs Chromium or Chrome on the PATH, or named by $CHROMIUM:
//
//	go test -tags browser ./cmd/e2e/browser
package browser
