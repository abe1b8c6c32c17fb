// Package deploy runs what docs/deploy and docs/upgrading.md describe, with real processes:
//
//	PATH=$(bash .ci/deploy-tools):$PATH go test -tags deploy ./cmd/e2e/deploy
//
// The tests run in Linux namespaces of their own, with no route to anywhere else. Helm, etcd, kube-apiserver
// and Kubernetes' controllers are the real ones. The kubelet, kube-proxy, DNS and Docker are stand-ins, written here.
package deploy
