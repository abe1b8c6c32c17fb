package main

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/troupemq/troupe/cmd/internal/admin"
	"github.com/troupemq/troupe/remote/link"
)

// addCredentialFlags adds the flags that credentialsOf reads. The help shows no variable's value, which may be a secret.
func addCredentialFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.String("access-key", "", "the account's access `key` (default $TROUPE_ACCESS_KEY)")
	flags.String("secret-key", "", "its secret `key`, which ps shows to others (default $TROUPE_SECRET_KEY)")
	flags.Bool("tls", false, "use TLS, as each of the next three implies (default $TROUPE_TLS)")
	flags.String("tls-ca", "", "a `file` of the authorities to trust, in place of the system's (default $TROUPE_TLS_CA)")
	flags.String("tls-cert", "", "a client certificate's `file` (default $TROUPE_TLS_CERT)")
	flags.String("tls-key", "", "its key's `file` (default $TROUPE_TLS_KEY)")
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
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(content) {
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
func dialAdmin(cmd *cobra.Command, nameServers string) (*admin.Client, error) {
	credentials, err := credentialsOf(cmd)
	if err != nil {
		return nil, err
	}
	return admin.DialAs(nameServers, credentials), nil
}
