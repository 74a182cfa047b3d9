package main

import (
	"runtime/debug"

	"github.com/spf13/cobra"
)

// version is set by a release build, with -ldflags "-X main.version=...".
var version string

// subcommands is filled by the init function in each command's file.
var subcommands []func() *cobra.Command

// usageError is a mistake on the command line. It exits with status 2.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

// settingsError is a mistake in a config file or among the settings. It exits
// with status 2 as well, but --help would not explain it.
type settingsError struct{ error }

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "onceward",
		Short: "Make retries safe",
		Long: `Onceward makes retries safe. An operation runs again only when that is known to
be safe, and a caller is never told "failed" about something that may have happened.`,
		Version:       buildVersion(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetVersionTemplate("onceward {{.Version}}\n")
	root.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return usageError{err} })
	for _, newCommand := range subcommands {
		root.AddCommand(newCommand())
	}
	root.InitDefaultCompletionCmd("completion")
	return root
}

func buildVersion() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
