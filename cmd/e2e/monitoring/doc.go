// Package monitoring tries the dashboard and the alert rules of docs/deploy on a real Prometheus that scrapes a real cluster:
//
//	go test -tags deploy ./cmd/e2e/monitoring
//
// It needs prometheus and promtool, as in Debian's packages. Grafana itself is not run.
package monitoring
