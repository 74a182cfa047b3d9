package desk

import (
	"encoding/csv"
	"io"
	"strconv"
	"strings"
	"time"
)

// WriteWorksheet writes keys as CSV that [ReadFile] takes back once the states are filled in. It
// names records by id and version, which a spreadsheet does not take for numbers or dates.
func WriteWorksheet(w io.Writer, keys []Key) error {
	rows := [][]string{{
		"id", "version", "state", "status", "body", "note",
		"info_key", "info_scope", "info_route", "info_request_id", "info_downstream_key", "info_started", "info_last_status",
	}}
	for _, k := range keys {
		var started, status string
		if !k.Started.IsZero() {
			started = k.Started.Format(time.RFC3339)
		}
		if k.LastStatus != 0 {
			status = strconv.Itoa(k.LastStatus)
		}
		rows = append(rows, []string{
			shield(k.ID), k.Version, string(k.State), "", "", "",
			shield(k.Key), shield(k.Scope), shield(k.Route), shield(k.RequestID), shield(k.DownstreamKey), started, status,
		})
	}
	return csv.NewWriter(w).WriteAll(rows)
}

const formulaStarts = "=+-@'"

// shield keeps a caller's text from being run as a spreadsheet's formula. A spreadsheet that is
// set to split at semicolons would start a new cell after one, so those count as starts too.
func shield(text string) string {
	pieces := strings.Split(Printable(text), ";")
	for i, piece := range pieces {
		if start := strings.TrimLeft(piece, ` "`); start != "" && strings.Contains(formulaStarts, start[:1]) {
			pieces[i] = "'" + piece
		}
	}
	return strings.Join(pieces, ";")
}

// unshield undoes shield.
func unshield(cell string) string {
	pieces := strings.Split(cell, ";")
	for i, piece := range pieces {
		if rest, ok := strings.CutPrefix(piece, "'"); ok && shield(rest) == piece {
			pieces[i] = rest
		}
	}
	return strings.Join(pieces, ";")
}
