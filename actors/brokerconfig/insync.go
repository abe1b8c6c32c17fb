package brokerconfig

// InSync says how many copies of a message a master waits for, its own included.
type InSync struct {
	Replicas, MinReplicas int
}
