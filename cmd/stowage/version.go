package main

import (
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stowage/stowage/internal/base/version"
)

type buildDescription struct {
	Version  string `json:"version"`
	Commit   string `json:"commit,omitempty"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func newVersionCommand() *cobra.Command {
	var output outputFormat
	cmd := &cobra.Command{
		Use:   "version",
		Short: "Print the version of this program",
		Args:  argsLike(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			build := buildDescription{
				Version:  version.Version,
				Go:       runtime.Version(),
				Platform: runtime.GOOS + "/" + runtime.GOARCH,
			}
			details := []string{build.Go, build.Platform}
			if info, ok := debug.ReadBuildInfo(); ok {
				for _, setting := range info.Settings {
					if setting.Key == "vcs.revision" {
						build.Commit = setting.Value
						details = append(details, "commit "+build.Commit[:min(len(build.Commit), 12)])
					}
				}
			}
			return newPrinter(cmd, output).printResult(build, "stowage %s (%s)", build.Version, strings.Join(details, ", "))
		},
	}
	output.bind(cmd)
	return cmd
}
