package main

import "github.com/troupemq/troupe/cmd/internal/process"

// contender is a server to measure.
type contender struct {
	name, title string
	prepare     func(plan) (launcher, error) // builds or fetches it, before anything is timed
}

// launcher makes a server with default settings but for the given lines of broker.conf.
type launcher func(dir string, settings ...string) (*process.Server, error)

func (c contender) String() string { return c.name }

var contenders = []contender{
	{"troupe", "Troupe", func(p plan) (launcher, error) {
		binary, err := process.Build(p.dir)
		return func(dir string, settings ...string) (*process.Server, error) {
			return process.Troupe(binary, dir, settings...)
		}, err
	}},
	{"rocketmq", "RocketMQ " + process.RocketMQVersion, func(p plan) (launcher, error) {
		classPath, err := process.FetchRocketMQ(p.dir)
		return func(dir string, settings ...string) (*process.Server, error) {
			return process.RocketMQ(classPath, dir, p.heapMiB, settings...)
		}, err
	}},
}
