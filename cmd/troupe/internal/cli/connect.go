// Package cli is what the commands share: flags, connecting to a cluster, asking for consent,
// completion, and printing an answer as a table or as JSON.
package cli

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/troupemq/troupe/actors/client"
	"github.com/troupemq/troupe/cmd/internal/admin"
	"github.com/troupemq/troupe/cmd/troupe/internal/display"
	"github.com/troupemq/troupe/messages"
	"github.com/troupemq/troupe/remote/link"
)

const localNameServer = "127.0.0.1:9876"

// AddConnectionFlags adds -n and the flags for credentials. The help shows no variable's value, which may be a secret.
func AddConnectionFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringP("namesrv", "n", "", "name servers, as `host:port;host:port` (default $NAMESRV_ADDR, or else "+localNameServer+")")
	flags.String("access-key", "", "the account's access `key` (default $TROUPE_ACCESS_KEY)")
	flags.String("secret-key", "", "its secret `key`, which ps shows to others (default $TROUPE_SECRET_KEY)")
	flags.Bool("tls", false, "use TLS, as each of the next three implies (default $TROUPE_TLS)")
	flags.String("tls-ca", "", "a `file` of the authorities to trust, in place of the system's (default $TROUPE_TLS_CA)")
	flags.String("tls-cert", "", "a client certificate's `file` (default $TROUPE_TLS_CERT)")
	flags.String("tls-key", "", "its key's `file` (default $TROUPE_TLS_KEY)")
}

// nameServers takes the addresses from -n, the environment or the default, in that order.
func nameServers(cmd *cobra.Command) string {
	return cmp.Or(cmd.Flag("namesrv").Value.String(), strings.TrimSpace(os.Getenv("NAMESRV_ADDR")), localNameServer)
}

// Dial connects the SDK as the flags of AddConnectionFlags say.
func Dial(cmd *cobra.Command) (*client.Client, error) {
	log := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	credentials, err := credentialsOf(cmd)
	if err != nil {
		return nil, err
	}
	options := []client.Option{client.WithLogger(log), client.WithCredentials(credentials.AccessKey, credentials.SecretKey)}
	if credentials.TLS != nil {
		options = append(options, client.WithTLS(credentials.TLS()))
	}
	mq, err := client.Dial(cmd.Context(), nameServers(cmd), options...)
	if errors.Is(err, client.ErrUnavailable) {
		return nil, fmt.Errorf(`no server at %s: start one with "troupe start", or give its address with -n (%s)`, nameServers(cmd), display.ErrorText(err))
	}
	return mq, err
}

func credentialsOf(cmd *cobra.Command) (credentials link.Credentials, _ error) {
	setting := func(name string) string {
		if flag := cmd.Flag(name); flag != nil && flag.Changed {
			return flag.Value.String()
		}
		return strings.TrimSpace(os.Getenv("TROUPE_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))))
	}
	credentials.AccessKey, credentials.SecretKey = setting("access-key"), setting("secret-key")
	if (credentials.AccessKey == "") != (credentials.SecretKey == "") {
		return credentials, errors.New("give both --access-key and --secret-key, or TROUPE_ACCESS_KEY and TROUPE_SECRET_KEY")
	}
	authorities, cert, key := setting("tls-ca"), setting("tls-cert"), setting("tls-key")
	encrypted, err := strconv.ParseBool(cmp.Or(setting("tls"), strconv.FormatBool(authorities+cert+key != "")))
	if err != nil {
		return credentials, errors.New("TROUPE_TLS must be true or false")
	}
	if encrypted {
		var config *tls.Config
		config, err = tlsConfig(authorities, cert, key)
		credentials.TLS = func() *tls.Config { return config }
	}
	return credentials, err
}

func tlsConfig(authorities, cert, key string) (*tls.Config, error) {
	config := new(tls.Config)
	if authorities != "" {
		content, err := os.ReadFile(authorities)
		if err != nil {
			return nil, fmt.Errorf("--tls-ca: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(content) {
			return nil, fmt.Errorf("--tls-ca: %s has no certificate in PEM form", authorities)
		}
	}
	if (cert == "") != (key == "") {
		return nil, errors.New("give both --tls-cert and --tls-key")
	}
	if cert != "" {
		pair, err := tls.LoadX509KeyPair(cert, key)
		if err != nil {
			return nil, fmt.Errorf("--tls-cert and --tls-key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

// dialAdmin is admin.Dial with the command's credentials.
func dialAdmin(cmd *cobra.Command) (*admin.Client, error) {
	credentials, err := credentialsOf(cmd)
	if err != nil {
		return nil, err
	}
	return admin.DialAs(nameServers(cmd), credentials), nil
}

// CheckGroupAccess fails if a broker refuses the command's credentials, or their right to a group.
// It changes nothing, and finds no fault with a cluster that does not answer.
func CheckGroupAccess(cmd *cobra.Command, group string) error {
	asker, err := dialAdmin(cmd)
	if err != nil {
		return err
	}
	defer asker.Close()
	cluster, _ := admin.AskRegistry[*messages.Cluster](cmd.Context(), asker, &messages.GetCluster{})
	var denied error
	for _, broker := range cluster.GetBrokers() {
		if master := broker.Addresses[0]; master != "" {
			_, denied = admin.AskBroker[*messages.GroupState](cmd.Context(), asker, master, &messages.GetGroupState{Group: group})
			if !admin.HasCode(denied, messages.Error_NO_PERMISSION) { // the topic may come to this one
				return nil
			}
		}
	}
	if denied != nil {
		return fmt.Errorf("%w: %w", client.ErrDenied, denied)
	}
	return nil
}
