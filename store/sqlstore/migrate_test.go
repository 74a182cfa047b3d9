package sqlstore_test

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/onceward/onceward/idem"
	"github.com/onceward/onceward/store/sqlstore"
)

// apply runs a script as a team's own tool would.
func (d *database) apply(script string) {
	d.tb.Helper()
	db := d.admin
	if d.flavour == onMySQL {
		db = d.with("multiStatements=true").pool()
	}
	_, err := db.Exec(script)
	check(d.tb, err)
}

func TestManyStoresMigrateAtOnce(t *testing.T) {
	each(t, dialects, func(t *testing.T, d *database) {
		together(t, 8, func(int) error {
			n, err := connect(t.Context(), d.flavour, d.dsn, sqlstore.Options{})
			if err == nil {
				n.close()
			}
			return err
		})
		if versions := d.number("SELECT count(*) FROM onceward_records_schema"); versions != 1 {
			t.Errorf("%d versions are recorded", versions)
		}
	})
}

func TestSkipMigrationsNeedsThePrintedSchema(t *testing.T) {
	each(t, dialects, func(t *testing.T, d *database) {
		opts := sqlstore.Options{Table: "order", SkipMigrations: true} // a reserved word
		_, err := connect(t.Context(), d.flavour, d.dsn, opts)
		wantError(t, err, "sqlstore.Schema")
		script, err := sqlstore.Schema(d.dialect(), "order")
		check(t, err)
		d.apply(script)
		check(t, insert(t.Context(), d.openWith(opts), "id", write(1, idem.Running)))
		d.apply(script)
		if got, err := d.openWith(opts).Get(t.Context(), "id"); err != nil || got.Version != 1 {
			t.Errorf("after applying the script again: %+v, %v", got, err)
		}
	})
}

func TestANewerSchemaIsRefused(t *testing.T) {
	each(t, dialects, func(t *testing.T, d *database) {
		d.open()
		d.exec("INSERT INTO onceward_records_schema VALUES (99)")
		for _, skip := range []bool{false, true} {
			_, err := connect(t.Context(), d.flavour, d.dsn, sqlstore.Options{SkipMigrations: skip})
			wantError(t, err, "version 99, made by a later release")
		}
	})
}

// The fixtures are databases as each schema version left them. They never change.
func TestEarlierSchemasOpen(t *testing.T) {
	each(t, dialects, func(t *testing.T, d *database) {
		var script []byte
		for _, file := range []string{"v1-" + string(d.flavour) + ".sql", "v1-rows.sql"} {
			part, err := os.ReadFile("testdata/" + file)
			check(t, err)
			if current, _ := sqlstore.Schema(d.dialect(), ""); script == nil && !strings.HasPrefix(current, string(part)) {
				t.Error("a released migration has changed: add a new one")
			}
			script = append(script, part...)
		}
		d.apply(string(script))

		n := d.open()
		page, err := n.List(t.Context(), idem.Query{})
		check(t, err)
		written := time.UnixMicro(1700000000123456)
		want := []idem.Entry{
			{ID: "pay/done", Snapshot: idem.Snapshot{Version: 1<<63 - 1, State: idem.Succeeded, Data: []byte("receipt"), Expires: time.UnixMicro(9000000000000000)}},
			{ID: "pay/doubt", Snapshot: idem.Snapshot{Version: 7, State: idem.Unknown, Data: []byte("attempt")}},
		}
		if len(page.Entries) != len(want) {
			t.Fatalf("listed %+v", page.Entries)
		}
		for i, got := range page.Entries {
			w := want[i]
			if got.ID != w.ID || got.Version != w.Version || got.State != w.State || string(got.Data) != string(w.Data) || !got.Written.Equal(written) || !got.Expires.Equal(w.Expires) {
				t.Errorf("got %+v, want %+v", got, w)
			}
		}
		check(t, insert(t.Context(), n, "pay/deleted", write(1, idem.Running)))
		check(t, insert(t.Context(), n, "pay/expired", write(1, idem.Running)))
	})
}

func TestBadArgumentsAreNamed(t *testing.T) {
	_, err := sqlstore.Schema("oracle", "")
	wantError(t, err, `unknown dialect "oracle"`)
	_, err = sqlstore.Schema(sqlstore.Postgres, `records"; --`)
	wantError(t, err, "lower-case letters")
	_, err = sqlstore.New(t.Context(), nil, sqlstore.SQLite, sqlstore.Options{})
	wantError(t, err, "nil")
}
