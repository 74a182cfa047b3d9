package main

import (
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"syscall"

	"github.com/mattn/go-isatty"
	"github.com/spf13/cobra"

	"github.com/onceward/onceward/internal/demo"
)

func init() { subcommands = append(subcommands, newDemoCommand) }

func newDemoCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Watch plain retries charge a card twice, and Onceward charge it once",
		Long: `Runs a small payment service twice, with and without Onceward. It loses replies,
clicks twice and kills a worker, then prints what each side did.

It takes a few seconds, uses only 127.0.0.1, and leaves nothing behind.`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return usageError{fmt.Errorf("demo takes no arguments, and got %q", args[0])}
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			self, err := os.Executable()
			if err != nil {
				return fmt.Errorf("demo: finding this program, to start workers: %w", err)
			}
			return demo.Run(cmd.Context(), demo.Options{
				Out: cmd.OutOrStdout(),
				// Windows consoles show colour codes as text unless they are switched over.
				Color: runtime.GOOS != "windows" && isatty.IsTerminal(os.Stdout.Fd()) &&
					os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb",
				Worker: func(dir string, protected bool) []string {
					return []string{self, "demo", "worker", "--protected=" + strconv.FormatBool(protected), "--", dir}
				},
			})
		},
	}
	cmd.AddCommand(newDemoWorkerCommand())
	return cmd
}

func newDemoWorkerCommand() *cobra.Command {
	var protected bool
	cmd := &cobra.Command{
		Use:    "worker FOLDER",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			signal.Ignore(syscall.SIGHUP) // when the terminal closes, outlive the demo and clear up
			return demo.Work(args[0], protected, cmd.InOrStdin(), cmd.OutOrStdout())
		},
	}
	cmd.Flags().BoolVar(&protected, "protected", false, "put Onceward in front of the service")
	return cmd
}
