// Command peer is the SDK's side of the Java tests.
//
//	peer NAMESRV TOPIC send ZLIB|LZ4|ZSTD BODY
//	peer NAMESRV TOPIC join GROUP CLIENT_ID AVG|AVG_BY_CIRCLE
//
// A member prints each body on a line, until it is killed.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/troupemq/troupe/actors/client"
)

var (
	compressions = map[string]client.Compression{"ZLIB": client.Zlib, "LZ4": client.LZ4, "ZSTD": client.Zstd}
	strategies   = map[string][]client.ConsumeOption{"AVG": {}, "AVG_BY_CIRCLE": {client.Circular()}}
)

func main() {
	var err error
	switch args := os.Args[1:]; {
	case len(args) == 5 && args[2] == "send" && compressions[args[3]] != client.NoCompression:
		err = send(args[0], client.Message{Topic: args[1], Body: []byte(args[4])}, compressions[args[3]])
	case len(args) == 6 && args[2] == "join" && strategies[args[5]] != nil:
		err = join(args[0], args[1], args[3], args[4], strategies[args[5]])
	default:
		err = fmt.Errorf("wrong arguments: %.40q", args)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func send(nameServer string, message client.Message, compression client.Compression) error {
	mq, err := client.Dial(context.Background(), nameServer, client.WithCompression(compression))
	if err != nil {
		return err
	}
	defer mq.Close()
	_, err = mq.Send(context.Background(), message)
	return err
}

func join(nameServer, topic, group, id string, options []client.ConsumeOption) error {
	mq, err := client.Dial(context.Background(), nameServer, client.WithClientID(id))
	if err != nil {
		return err
	}
	defer mq.Close()
	return mq.Consume(context.Background(), group, topic, func(_ context.Context, d *client.Delivery) error {
		_, err := fmt.Printf("%s\n", d.Body)
		return err
	}, append(options, client.FromFirst())...)
}
