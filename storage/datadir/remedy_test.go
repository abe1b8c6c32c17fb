package datadir

import (
	"io/fs"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/troupemq/troupe/storage/vfs"
)

func TestTheAdviceFollowsTheError(t *testing.T) {
	for cause, advice := range map[syscall.Errno]string{
		syscall.EACCES:  "uid",
		syscall.EMFILE:  "ulimit -n",
		syscall.ENFILE:  "fs.file-max",
		syscall.ENOSPC:  "free some space",
		syscall.EDQUOT:  "disk quota",
		syscall.EROFS:   "mount its volume",
		syscall.EIO:     "check its disk",
		syscall.ENOTDIR: "in the way",
		syscall.ELOOP:   "check the path",
	} {
		err := (&Dir{Root: "/data"}).Unwritable(vfs.ExplainLimit(&fs.PathError{Op: "open", Path: "/data/state", Err: cause}))
		assert.ErrorIs(t, err, cause)
		assert.ErrorContains(t, err, advice)
		if cause != syscall.EACCES {
			assert.NotContains(t, err.Error(), "uid")
		}
	}
}
