package grpcapi

import (
	"context"
	"errors"
	"io"
	"time"

	v2 "github.com/apache/rocketmq-clients/golang/v5/protocol/v2"
	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"
)

// defaultSettingsWait is how long a new stream may stay silent.
const defaultSettingsWait = 30 * time.Second

type telemetryStream = v2.MessagingService_TelemetryServer

// Telemetry answers a client's Settings, and carries check-backs to it. A stream whose Settings were
// taken lasts until the client or the node ends it: Python and Go need minutes to open another.
func (s *Service) Telemetry(stream telemetryStream) error {
	ctx := stream.Context()
	c, status := s.begin(ctx)
	if status != nil {
		return refuseStream(stream, status)
	}
	defer c.end()
	incoming, broken := readSettings(stream)
	silence := time.NewTimer(s.settingsWait)
	defer silence.Stop()
	var first *v2.Settings
	select {
	case first = <-incoming:
	case <-silence.C:
		return refuseStream(stream, failure(v2.Code_REQUEST_TIMEOUT, "the stream has brought no Settings in %v", s.settingsWait))
	case err := <-broken:
		return err
	case <-s.relay.Draining():
		return errShuttingDown
	}

	if status := c.client.checks.openStream(); status != nil {
		return refuseStream(stream, status)
	}
	defer c.closeStream()
	answer := c.answerSettings(ctx, first)
	if answer.Status != statusOK {
		return refuseStream(stream, s.noted(ctx, answer.Status))
	}
	err := stream.Send(answer)
	for err == nil {
		select {
		case settings := <-incoming:
			err = stream.Send(c.answerSettings(ctx, settings))
		case <-c.client.checks.ready:
			err = c.sendCheck(stream)
		case ended := <-broken:
			return ended
		case <-s.relay.Draining():
			return errShuttingDown
		}
	}
	return err
}

var errShuttingDown = grpcstatus.Error(codes.Unavailable, "the node is shutting down")

// readSettings passes on the Settings that a stream brings, and at last why it ended, which is nil if the
// client closed it. Other commands answer questions that Troupe does not ask.
func readSettings(stream telemetryStream) (incoming <-chan *v2.Settings, broken <-chan error) {
	settings, ended := make(chan *v2.Settings), make(chan error, 1)
	go func() { ended <- forwardSettings(stream.Context(), stream, settings) }()
	return settings, ended
}

func forwardSettings(ctx context.Context, stream telemetryStream, to chan<- *v2.Settings) error {
	for {
		command, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if command.GetSettings() == nil {
			continue
		}
		select {
		case to <- command.GetSettings():
		case <-ctx.Done():
			return grpcstatus.FromContextError(ctx.Err()).Err()
		}
	}
}

// refuseStream sends a status, and then ends the stream with an error. Go's client, as it
// starts, takes no notice of the status and would wait for ever.
func refuseStream(stream telemetryStream, status *v2.Status) error {
	if err := stream.Send(&v2.TelemetryCommand{Status: status}); err != nil {
		return err
	}
	code := codes.InvalidArgument
	switch {
	case status.Code == v2.Code_UNAUTHORIZED:
		code = codes.PermissionDenied
	case status.Code == v2.Code_NOT_IMPLEMENTED:
		code = codes.Unimplemented
	case status.Code == v2.Code_REQUEST_TIMEOUT:
		code = codes.DeadlineExceeded
	case isTransient(status):
		code = codes.Unavailable
	}
	return grpcstatus.Errorf(code, "%d %s: %s", status.Code, status.Code, status.Message)
}
