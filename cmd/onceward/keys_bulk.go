package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/onceward/onceward/internal/admin/desk"
)

func (o *resolveOptions) resolveFile(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return usageError{errors.New("give a KEY or --file, not both")}
	}
	if given := changedFlags(cmd, "as", "id", "scope", "route", "operation", "step", "version", "status", "header", "body", "body-file", "result"); len(given) > 0 {
		return usageError{fmt.Errorf("--%s does not go with --file; put it in the file's rows", given[0])}
	}
	in, saved, err := openInput(cmd, o.file)
	if err != nil {
		return err
	}
	defer in.Close()
	rows, err := desk.ReadFile(in)
	if err != nil {
		return fmt.Errorf("nothing was changed: %w", err)
	}
	return o.withDesk(cmd, func(d desk.Desk) error {
		reports, err := d.CheckAll(cmd.Context(), desk.Batch{Rows: rows, By: o.decision.By, Note: o.decision.Note, Saved: saved})
		if err != nil {
			return fmt.Errorf("nothing was changed: %w", err)
		}
		faulty := desk.Count(reports, desk.Refused)
		if !o.dryRun {
			d.ApplyAll(cmd.Context(), reports)
		}
		if err := o.printReports(cmd, reports, faulty > 0); err != nil {
			return err
		}

		resolved, skipped := desk.Count(reports, desk.Resolved), desk.Count(reports, desk.Skipped)
		switch left := len(reports) - resolved - skipped; {
		case faulty > 0:
			return fmt.Errorf("nothing was changed: %d of %d rows cannot be applied", faulty, len(reports))
		case o.dryRun:
			cmd.PrintErrf("Dry run: %d to resolve, %d skipped. Nothing was changed.\n", left, skipped)
		case left > 0:
			return fmt.Errorf("%d resolved, %d skipped, and %d not finished; look at those, then run the file again", resolved, skipped, left)
		default:
			cmd.PrintErrf("%d resolved, %d skipped.\n", resolved, skipped)
		}
		return nil
	})
}

// printReports sends faults to standard error. If the check found any, they are all that it prints.
func (o *resolveOptions) printReports(cmd *cobra.Command, reports []desk.Report, faulty bool) error {
	out := bufio.NewWriter(cmd.OutOrStdout())
	if o.json {
		return errors.Join(writeJSONLines(out, reports), out.Flush())
	}
	var faults strings.Builder
	for _, r := range reports {
		var w io.Writer = out
		text := r.Message
		switch {
		case r.Action == desk.Refused || r.Action == desk.InDoubt:
			w = &faults
		case faulty:
			continue
		case r.Action == desk.Resolved:
			text = fmt.Sprintf("%s is now %s %s", subject(r.ID, r.Step), r.State, r.Message)
		case r.Action == desk.Ready && o.dryRun:
			text = fmt.Sprintf("%s would become %s %s", subject(r.ID, r.Step), r.State, r.Message)
		case r.Action == desk.Ready:
			text = subject(r.ID, r.Step) + " was not tried"
		}
		fmt.Fprintf(w, "line %d: %s\n", r.Line, strings.TrimSpace(text))
	}
	err := out.Flush()
	cmd.PrintErr(faults.String())
	return err
}
