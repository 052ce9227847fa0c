package main

import (
	"cmp"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/stowage/stowage/internal/base/access"
	"github.com/stowage/stowage/internal/client/config"
)

// configFlag is --config, with the flags that the file stands in for.
type configFlag struct {
	path  string
	flags *pflag.FlagSet
}

func (f *configFlag) bind(cmd *cobra.Command) {
	f.flags = cmd.Flags()
	f.flags.StringVar(&f.path, "config", os.Getenv("STOWAGE_CONFIG"), "`file` with the master and credentials "+
		"(env STOWAGE_CONFIG; default ~/.config/stowage/config.yaml, or else "+config.SystemPath+")")
}

// apply fills in the flags that neither the command line nor the environment has set.
func (f *configFlag) apply() error {
	path := cmp.Or(f.path, config.Find())
	if path == "" {
		return nil
	}
	c, err := config.Read(path)
	if err != nil {
		return err
	}
	// One cluster's credentials must not go to another unasked.
	if f.path == "" && c.Master != "" && f.given("master") && !sameMaster(f.flags.Lookup("master").Value.String(), c.Master) {
		return nil
	}
	return f.fill(c.WithoutForbidden())
}

func sameMaster(a, b string) bool {
	bare := func(url string) string { return strings.TrimSuffix(strings.TrimPrefix(url, "http://"), "/") }
	return strings.EqualFold(bare(a), bare(b))
}

func (f *configFlag) given(name string) bool {
	return f.flags.Lookup(name) != nil && (f.flags.Changed(name) || os.Getenv(access.Variable(name)) != "")
}

func (f *configFlag) fill(c config.Config) error {
	type setting struct{ flag, value string }
	// The settings of a group belong together, so one that is given replaces them all.
	for _, group := range [][]setting{
		{{"master", c.Master}},
		{{"role", c.Role}},
		{{"admin", c.Admin}},
		{{"ca-file", c.CAFile}},
		{{"cert-file", c.CertFile}, {"key-file", c.KeyFile}},
		{{"credential-file", c.CredentialFile}, {"token-file", c.TokenFile}},
		{{"principal", c.Principal}},
		{{"admin-ca-file", c.AdminCAFile}},
		{{"admin-cert-file", c.AdminCertFile}, {"admin-key-file", c.AdminKeyFile}},
		{{"admin-token-file", c.AdminTokenFile}},
	} {
		if slices.ContainsFunc(group, func(s setting) bool { return f.given(s.flag) }) {
			continue
		}
		for _, s := range group {
			if flag := f.flags.Lookup(s.flag); flag != nil && s.value != "" {
				if err := flag.Value.Set(s.value); err != nil {
					return err
				}
			}
		}
	}
	return nil
}
