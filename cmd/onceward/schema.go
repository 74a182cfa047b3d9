package main

import (
	"errors"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/onceward/onceward/store/sqlstore"
)

func init() { subcommands = append(subcommands, newSchemaCommand) }

func newSchemaCommand() *cobra.Command {
	var table string
	cmd := &cobra.Command{
		Use:   "schema postgres|mysql|sqlite",
		Short: "Print the SQL that creates or upgrades a store's tables",
		Long: `Prints the SQL that the gateway would apply at start, for teams that run their own
migrations. It is safe to apply again. Then add migrate=false to the store's URL.`,
		Example:   `  onceward schema postgres | psql "$ONCEWARD_STORE"`,
		ValidArgs: []string{"postgres", "mysql", "sqlite"},
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 {
				return usageError{errors.New("name one database: postgres, mysql or sqlite")}
			}
			dialect := sqlstore.Dialect(strings.ToLower(args[0]))
			switch dialect {
			case "postgresql":
				dialect = sqlstore.Postgres
			case "mariadb":
				dialect = sqlstore.MySQL
			}
			script, err := sqlstore.Schema(dialect, table)
			if err != nil {
				return usageError{err}
			}
			_, err = io.WriteString(cmd.OutOrStdout(), script)
			return err
		},
	}
	cmd.Flags().StringVar(&table, "table", "", "the table's `name`, as in the store's URL (default onceward_records)")
	return cmd
}
