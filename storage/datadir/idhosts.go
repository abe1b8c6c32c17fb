package datadir

import (
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/vfs"
)

// The file has the form of those in protofiles.go.
const (
	idHostsFile  = "hosts"
	idHostsMagic = "TROUPHST"
)

// SaveIDHosts replaces the addresses that the broker's group has put in offset ids.
func (f *Dir) SaveIDHosts(hosts *messages.IdHosts) error {
	return f.save(idHostsFile, idHostsMagic, hosts)
}

// SavedIDHosts returns nil unless there is an intact file. The name servers may still have what it held.
func (f *Dir) SavedIDHosts() *messages.IdHosts {
	hosts := new(messages.IdHosts)
	data, err := vfs.ReadFile(f.FS, f.Path(idHostsFile))
	if err != nil || !decode(data, idHostsMagic, hosts) {
		return nil
	}
	return hosts
}
