package turns

import "golang.org/x/sys/unix"

// touchFreeMemory uses some free memory and frees it again. A virtual machine may give free pages back to
// its host, and writing a file to such pages takes four times as long. Which server got them would be luck.
func touchFreeMemory(bytes int) error {
	pages, err := unix.Mmap(-1, 0, bytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return err
	}
	_ = unix.Madvise(pages, unix.MADV_HUGEPAGE) // it is only quicker
	for at := 0; at < len(pages); at += 4096 {
		pages[at] = 1
	}
	return unix.Munmap(pages)
}
