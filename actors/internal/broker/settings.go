package broker

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupemq/troupe/actors/brokerconfig"
	"github.com/troupemq/troupe/actors/internal/livesettings"
	"github.com/troupemq/troupe/actors/internal/view"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/storage/commitlog"
	"github.com/troupemq/troupe/storage/datadir"
	"github.com/troupemq/troupe/storage/ledger"
)

// Settings publishes a broker's settings in the view: its configuration, as changed by the
// live settings in the log and in its data folder. The broker actor owns it.
type Settings struct {
	Publisher view.CatalogPublisher
	Now       func() time.Time
	Log       *slog.Logger
	Folder    *datadir.Dir
	// Keys is zero for a broker whose settings never change.
	Keys brokerconfig.LiveKeys
	// Update returns the configured settings as changed by key=value lines.
	Update func(properties string) (brokerconfig.Settings, error)

	configured brokerconfig.Settings
	// lastStart is what the data folder said at the start. It is nil at a node's first.
	lastStart *messages.NodeSettings
	// logged is what the log says, and node what the data folder does.
	logged map[string]string
	node   *messages.NodeSettings
	// published lists the changes that the view shows.
	published string
	// pendingSince says when each of node's pending changes was made, or else when the broker started.
	pendingSince map[string]time.Time
	// updatedAt says when this broker, as the leader, last took an update of each key.
	updatedAt map[string]time.Time
}

// Start publishes the first settings, with which the store is opened. They have the node's
// own permission already, so that a drained broker never shows as open.
func (s *Settings) Start(configured brokerconfig.Settings) error {
	s.configured, s.node = configured, new(messages.NodeSettings)
	s.pendingSince, s.updatedAt = map[string]time.Time{}, map[string]time.Time{}
	if s.Keys.Parse != nil {
		var err error
		s.lastStart, err = s.Folder.NodeSettings()
		if errors.Is(err, datadir.ErrDamagedSettings) {
			s.Log.Warn("cannot tell what the settings were at the last start; set a live brokerPermission or namesrvAddr again, if there was one", "error", err)
		} else if err != nil {
			return fmt.Errorf("read the settings of the last start: %w", err)
		}
		s.node = livesettings.Start(s.lastStart, s.Keys)
	}
	published := s.publish()
	if !published {
		s.Publisher.SetSettings(&configured)
	}
	return nil
}

// Restore adds the live settings of the opened store. It comes before any actor starts,
// so that retention never sees a value that is not in force.
func (s *Settings) Restore(state *messages.Checkpoint) {
	if s.Keys.Parse == nil {
		return
	}
	s.logged = loggedIn(state)
	if s.lastStart == nil && s.restoresWithLongerRetention(state) {
		s.node = livesettings.WithPending(s.node, livesettings.Edit(s.Keys, livesettings.RetentionKey))
	}
	for _, change := range s.node.Pending {
		s.pendingSince[change.Key] = s.Now()
	}
	if !proto.Equal(s.lastStart, s.node) {
		// A full disk must not stop the start. The next one finds the same edits.
		if err := s.Folder.SaveNodeSettings(s.node); err != nil {
			s.Log.Warn("cannot save the settings of this start", "error", err)
		}
	}
	s.publish()
}

// restoresWithLongerRetention reports whether a broker that starts alone, on a log that it has
// not run on, is configured to keep messages longer than that log says. This is how an old
// backup is restored, and the log's retention would delete it.
func (s *Settings) restoresWithLongerRetention(state *messages.Checkpoint) bool {
	live := s.logged[livesettings.RetentionKey]
	alone := s.configured.Role != commitlog.Slave && len(ledger.MembershipIn(state).GetMembers()) <= 1
	if !alone || live == "" || s.Keys.Configured[livesettings.RetentionKey] == "" {
		return false
	}
	restored, err := s.Update(livesettings.RetentionKey + "=" + live)
	return err == nil && s.configured.Retention > restored.Retention
}

// loggedIn returns the live settings that a ledger has.
func loggedIn(state *messages.Checkpoint) map[string]string {
	for _, part := range state.State {
		if part.LiveSettings != nil {
			return part.LiveSettings.Values
		}
	}
	return nil
}

// publish puts in the view the settings that are in force, and reports whether they have changed.
func (s *Settings) publish() bool {
	if s.Keys.Parse == nil {
		return false
	}
	values := livesettings.InForce(s.logged, s.node)
	maps.DeleteFunc(values, func(key, value string) bool {
		_, err := s.Keys.Parse(key + "=" + value)
		if err != nil { // a member of a later release has written it
			s.Log.Warn("a live setting has no effect on this broker", "error", err)
		}
		return err != nil
	})
	properties := livesettings.Properties(values)
	if properties == s.published {
		return false
	}
	settings, err := s.Update(properties)
	if err != nil {
		s.Log.Error("cannot apply the live settings", "error", err)
		return false
	}
	s.published = properties
	s.Publisher.SetSettings(&settings)
	s.Log.Info("live settings are in force", "settings", strings.ReplaceAll(properties, "\n", " "))
	return true
}
