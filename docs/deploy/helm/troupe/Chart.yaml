apiVersion: v2
name: troupe
description: A replicated Troupe cluster, for RocketMQ's clients
type: application
version: 0.1.0
# The pods need the label apps.kubernetes.io/pod-index and a preStop hook that sleeps.
kubeVersion: ">=1.30.0-0"
