//go:build race

package testkit

func init() { BuildFlags = append(BuildFlags, "-race") }
