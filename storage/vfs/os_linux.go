package vfs

import (
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Identity is the file's inode with its time of birth, since inodes are used again.
func (OS) Identity(path string) string {
	var stat unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_INO|unix.STATX_BTIME, &stat) != nil {
		return ""
	}
	if stat.Mask&unix.STATX_BTIME == 0 {
		return fmt.Sprint(stat.Ino)
	}
	return fmt.Sprintf("%d %d.%09d", stat.Ino, stat.Btime.Sec, stat.Btime.Nsec)
}

// blockBytes is what the place, the length and the buffer of a direct read must be multiples of.
const blockBytes = 4096

// Uncached returns a file system for reading what the disk holds, past the file cache and without
// filling it. Where that cannot be had, it reads as fsys does.
func Uncached(fsys FS) FS {
	if disk, ok := fsys.(OS); ok {
		return uncachedOS{disk}
	}
	return fsys
}

type uncachedOS struct{ OS }

func (u uncachedOS) Open(path string, _ bool) (File, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_DIRECT, 0)
	if errors.Is(err, syscall.EINVAL) {
		return OS{ReadOnly: true}.Open(path, false)
	} else if err != nil {
		return nil, ExplainLimit(err)
	}
	return uncachedFile{File: &osFile{File: file}, fd: int(file.Fd())}, nil
}

type uncachedFile struct {
	File
	fd int
}

// ReadAt makes one call, since a second one after a short read would not begin on a block.
func (f uncachedFile) ReadAt(data []byte, at int64) (int, error) {
	before := int(at % blockBytes)
	length := (before + len(data) + blockBytes - 1) / blockBytes * blockBytes
	buffer := make([]byte, length+blockBytes)
	buffer = buffer[blockBytes-uintptr(unsafe.Pointer(&buffer[0]))%blockBytes:][:length]
	read, err := syscall.Pread(f.fd, buffer, at-int64(before))
	for errors.Is(err, syscall.EINTR) {
		read, err = syscall.Pread(f.fd, buffer, at-int64(before))
	}
	if err != nil {
		return 0, err
	}
	copied := copy(data, buffer[min(before, read):read])
	if copied < len(data) {
		return copied, io.EOF
	}
	return copied, nil
}
