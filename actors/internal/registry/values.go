package registry

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/vfs"
)

const maxValuesBytes = 8 << 20

// values is the key-value config, kept in a file like RocketMQ's kvConfig.json.
type values struct {
	fsys vfs.FS
	path string
	// Table is by namespace and key.
	Table map[string]map[string]string `json:"configTable"`
}

func loadValues(fsys vfs.FS, path string) (*values, error) {
	v := &values{fsys: fsys, path: path}
	data, err := vfs.ReadFile(fsys, path)
	if err == nil {
		data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	}
	if err == nil && len(bytes.TrimSpace(data)) > 0 {
		err = json.Unmarshal(data, v)
	}
	if errors.Is(err, fs.ErrPermission) {
		return nil, vfs.ExplainDenied(err, filepath.Dir(path))
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s: %w; correct the file or remove it", path, err)
	}
	return v, nil
}

func (v *values) get(msg *messages.GetValues) proto.Message {
	namespace, found := v.Table[msg.Namespace]
	if msg.Key == nil && found {
		return &messages.Values{Values: namespace}
	}
	if value, found := namespace[msg.GetKey()]; found {
		return &messages.Values{Values: map[string]string{msg.GetKey(): value}}
	}
	return messages.Errorf(messages.Error_NOT_FOUND, "no config item in namespace %.200q with key %.200q", msg.Namespace, msg.GetKey())
}

// edit changes a copy of a namespace, and keeps it once it is on disk.
func (v *values) edit(namespace string, change func(map[string]string)) error {
	next := values{Table: map[string]map[string]string{}}
	maps.Copy(next.Table, v.Table)
	next.Table[namespace] = map[string]string{}
	maps.Copy(next.Table[namespace], v.Table[namespace])
	change(next.Table[namespace])
	if len(next.Table[namespace]) == 0 {
		delete(next.Table, namespace)
	}
	data, err := json.MarshalIndent(next, "", "\t")
	if err != nil {
		return err
	}
	if len(data) > maxValuesBytes {
		return messages.Errorf(messages.Error_BAD_REQUEST, "the key-value config would have %d bytes; the limit is %d", len(data), maxValuesBytes)
	}
	if err := replaceFile(v.fsys, v.path, data); err != nil {
		return err
	}
	v.Table = next.Table
	return nil
}

func replaceFile(fsys vfs.FS, path string, data []byte) error {
	folder := filepath.Dir(path)
	err := makeFolder(fsys, folder)
	if err == nil {
		err = vfs.Replace(fsys, path, data)
	}
	return vfs.ExplainDenied(err, folder)
}

// makeFolder creates a folder and its parents. It syncs each new name, or a power loss would take the file with the folder.
func makeFolder(fsys vfs.FS, dir string) error {
	parent := filepath.Dir(dir)
	if _, err := fsys.List(dir); !errors.Is(err, fs.ErrNotExist) || parent == dir {
		return err
	}
	if err := makeFolder(fsys, parent); err != nil {
		return err
	}
	if err := fsys.MkdirAll(dir); err != nil {
		return err
	}
	return fsys.SyncDir(parent)
}
