package main

import (
	"fmt"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"
)

// logFlags are the flags that every daemon takes.
type logFlags struct{ level, format string }

func (f *logFlags) bind(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.level, "log-level", "info", "least severe messages to log: debug, info, warn or error")
	cmd.Flags().StringVar(&f.format, "log-format", "text", "format of the log: text or json")
}

func (f *logFlags) logger(cmd *cobra.Command) (*logrus.Logger, error) {
	level, err := logrus.ParseLevel(f.level)
	if err != nil {
		return nil, fmt.Errorf("--log-level %q: use debug, info, warn or error", f.level)
	}
	log := logrus.New()
	log.SetOutput(cmd.ErrOrStderr())
	log.SetLevel(level)
	const timestamps = "2006-01-02T15:04:05.000Z07:00"
	switch f.format {
	case "text":
		log.SetFormatter(&logrus.TextFormatter{FullTimestamp: true, TimestampFormat: timestamps})
	case "json":
		log.SetFormatter(&logrus.JSONFormatter{TimestampFormat: timestamps})
	default:
		return nil, fmt.Errorf("--log-format %q: use text or json", f.format)
	}
	return log, nil
}
