package process

import (
	"os"
	"path/filepath"
	"regexp"
)

// Other prepares a server of another kind, whose processes are named with Add.
// They may listen on its Broker, Replica and NameServer addresses.
func Other(dir string) (*Server, error) { return newServer(dir) }

// Add gives a server one more process, which is ready when its standard output matches.
// The last to be added counts as the broker.
func (s *Server) Add(ready *regexp.Regexp, path string, args ...string) {
	s.commands = append(s.commands, command{path, args, ready})
}

// FetchJars has Maven resolve the dependencies in a pom.xml and returns their class path.
// Properties are NAME=VALUE.
func FetchJars(pom string, properties ...string) (classPath string, err error) {
	list := filepath.Join(filepath.Dir(pom), "classpath")
	args := []string{"--batch-mode", "--quiet", "--file", pom, "-Dmdep.outputFile=" + list}
	for _, property := range properties {
		args = append(args, "-D"+property)
	}
	if err := RunTool("mvn", append(args, "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:build-classpath")...); err != nil {
		return "", err
	}
	jars, err := os.ReadFile(list)
	return string(jars), err
}
