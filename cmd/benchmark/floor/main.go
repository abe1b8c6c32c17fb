//go:build linux

// Floor does the least that any broker must do for a send: it reads RocketMQ's frames, appends
// them to a file, syncs if asked, and acknowledges. The benchmark runs it, to show how much of
// what this machine and this client allow a broker reaches.
//
//	floor -listen 127.0.0.1:10911 -file frames -sync
//
// It has no topics, checksums or indexes. The queueOffset in a reply is the frame's place in the file.
package main

import (
	"flag"
	"fmt"
	"log"
	"net"
	"os"
	"syscall"

	"github.com/troupemq/troupe/cmd/benchmark/internal/slowsync"
)

func main() {
	address := flag.String("listen", "127.0.0.1:10911", "address to listen on")
	path := flag.String("file", "frames", "new file to append to")
	synced := flag.Bool("sync", false, "acknowledge only what is synced")
	delay := flag.Duration("sync-delay", 0, "time to add to each sync")
	flag.Parse()

	file, err := os.OpenFile(*path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		log.Fatal(err)
	}
	listener, err := net.Listen("tcp", *address)
	if err != nil {
		log.Fatal(err)
	}
	s := &server{file: file}
	if *synced {
		s.unsynced = make(chan replies, maxUnsyncedBatches)
		go func() {
			log.Fatal(s.commit(func() error {
				defer slowsync.Wait(*delay)
				return syscall.Fdatasync(int(file.Fd()))
			}))
		}()
	}
	fmt.Println("The floor is ready.")
	for {
		conn, err := listener.Accept()
		if err != nil {
			log.Fatal(err)
		}
		go func() {
			defer conn.Close()
			if err := s.serve(conn); err != nil {
				log.Print(err)
			}
		}()
	}
}
