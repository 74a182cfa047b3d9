package storeurl

import (
	"context"
	"database/sql"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/onceward/onceward/idem"
	"github.com/onceward/onceward/internal/testing/testserver"
)

type openFunc func(context.Context, string, *slog.Logger) (Store, error)

// claim opens a store and returns the version that its one test key ends up with.
func claim(t *testing.T, open openFunc, url string, v idem.Version) idem.Version {
	t.Helper()
	store, err := open(t.Context(), url, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	snap, err := store.Insert(t.Context(), "k", idem.Write{Version: v, State: idem.Running})
	if err != nil {
		t.Fatal(err)
	}
	return snap.Version
}

func sameStore(t *testing.T, first string, others ...string) {
	t.Helper()
	claim(t, Open, first, 1)
	for _, url := range append(others, first) {
		if claim(t, OpenExisting, url, 2) != 1 {
			t.Errorf("%s is not the same store as %s", url, first)
		}
	}
}

// refusal is the error from opening url, or nil.
func refusal(t *testing.T, open openFunc, url string) error {
	store, err := open(t.Context(), url, slog.New(slog.DiscardHandler))
	if err == nil {
		store.Close()
	}
	return err
}

func refused(t *testing.T, open openFunc, url, cause string) {
	t.Helper()
	if err := refusal(t, open, url); err == nil {
		t.Errorf("%s was opened", url)
	} else if text := err.Error(); !strings.Contains(text, cause) || strings.Contains(text, "Zq7") || strings.Contains(text, "Kx9") {
		t.Errorf("%s: got %q; want %q and no secret", url, text, cause)
	}
}

func TestBadURLs(t *testing.T) {
	dir := t.TempDir()
	notSQLite := filepath.Join(dir, "notes.txt")
	if err := os.WriteFile(notSQLite, []byte(strings.Repeat("some notes\n", 100)), 0o600); err != nil {
		t.Fatal(err)
	}
	for url, cause := range map[string]string{
		"":                                   "starts with sqlite:",
		"records.db":                         "starts with sqlite:",
		"mongodb://me:Zq7@127.0.0.1:1":       "starts with sqlite:",
		"memory:records.db":                  "use sqlite:PATH",
		"memory:?max_keys=0":                 "max_keys=0: want a whole number",
		"memory:?maxkeys=5":                  "unknown parameter maxkeys",
		"memory:?max_keys=1&max_keys=2":      "given twice",
		"sqlite:":                            "no file is named",
		"sqlite::memory:":                    "use memory:",
		"sqlite:" + dir:                      "is a directory",
		"sqlite:" + dir + "/missing/x.db":    "no such file or directory",
		"sqlite:" + notSQLite:                "not a database",
		"redis:me:Zq7@127.0.0.1:1":           "want redis://",
		"redis://me:Zq7":                     "host or port",
		"redis://:Zq7@127.0.0.1:1/x":         "database number",
		"redis://:Zq7@127.0.0.1:1?replica=1": "unexpected option: replica",
		"redis://127.0.0.1:1?replicas=two":   "replicas=two: want",
		"redis://127.0.0.1:1?ca_file=x":      "TLS is off",
		"rediss://127.0.0.1:1?ca_file=nope":  "no such file",

		"redis://127.0.0.1:1?password=Zq7&Kx9":                       "& in a value as %26",
		"redis://127.0.0.1:1?password=Zq7&Kx9=":                      "unexpected option",
		"redis://127.0.0.1:1?master_name=m&replica_only=true":        "master alone",
		"redis://127.0.0.1:1,127.0.0.1:2/3":                          "only database 0",
		"postgres://me:Zq7%Kx9@127.0.0.1:1/db?sslmode=maybe":         "sslmode",
		"postgres://127.0.0.1:1/db?sslmode=maybe&password=Zq7%40Kx9": "sslmode",
		"postgres://me:12?Zq7=Kx9@127.0.0.1:1/db":                    "unclear where the password ends",
		"mysql://me:Zq7@tcp(127.0.0.1:1)/db":                         "without tcp()",
		"mysql://me:Zq7@127.0.0.1:1":                                 "no database",
	} {
		refused(t, Open, url, cause)
	}
}

func TestLocalStores(t *testing.T) {
	path := filepath.Join(t.TempDir(), "50% of #1.db")
	refused(t, OpenExisting, "sqlite:"+path, "no such file")
	refused(t, OpenExisting, "memory:", "admin port")
	sameStore(t, "sqlite:"+path, "sqlite://"+path)
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 || info.Size() == 0 {
		t.Errorf("the file is %v, %v; want a private one with the tables in it", info, err)
	}
	if claim(t, Open, "memory:?max_keys=1", 7) != 7 || !Local("memory:") || !Local("SQLite:x") || Local("redis://h") {
		t.Error("memory: does not work, or Local is wrong")
	}
	if os.Geteuid() != 0 { // root may write to anything
		_ = os.Chmod(path, 0o400)
		refused(t, Open, "sqlite:"+path, "permission denied")
	}
}

func TestRedis(t *testing.T) {
	t.Parallel()
	const password = "Zq7@/#%+Kx9"
	t.Run("TLS", func(t *testing.T) {
		t.Parallel()
		s := testserver.Redis(t, testserver.TLS(), testserver.Password(password))
		trust := "?ca_file=" + s.CAFile
		sameStore(t, s.URL, "rediss://:"+password+"@"+s.Addr+trust, "rediss://"+s.Addr+"/0"+trust+"&strict=true&password=Zq7%40%2F%23%25+Kx9")
		if claim(t, Open, s.URL+"&prefix=other:", 3) != 3 {
			t.Error("another prefix has the same records")
		}
		refused(t, Open, "rediss://:Zq7@Kx9@"+s.Addr+trust, "WRONGPASS")
		refused(t, Open, "rediss://"+s.Addr+trust, "NOAUTH")
		refused(t, Open, s.URL+"&max_redirects=5", "cluster support disabled")
		refused(t, Open, "rediss://:"+password+"@"+s.Addr, "certificate")
		refused(t, Open, "redis://:"+password+"@"+s.Addr, "rediss://")
		s.Kill()
		refused(t, Open, s.URL, "connection refused")
	})
	t.Run("cluster", func(t *testing.T) {
		t.Parallel()
		s := testserver.RedisCluster(t, testserver.Password(password))
		sameStore(t, s.URL, s.Via(s.Nodes[1].Addr), s.URL+"?addr="+s.Nodes[2].Addr, s.URL+","+s.Nodes[2].Addr+"/0", s.URL+"/0?max_redirects=5")
	})
	t.Run("sentinel", func(t *testing.T) {
		t.Parallel()
		s := testserver.RedisSentinel(t, testserver.Password(password))
		sameStore(t, s.URL+"&replicas=1&replica_timeout=30s", "redis://:"+password+"@"+s.Nodes[0].Addr)
		refused(t, Open, "redis://"+s.Addr, "this is a sentinel")
		refused(t, Open, "redis://:"+password+"@"+s.Nodes[1].Addr, "is a replica")
		refused(t, Open, s.URL+"&strict=true", "wait for replicas")
		refused(t, Open, s.URL+"&replicas=2&replica_timeout=10ms", "of 2 replicas")
	})
}

func TestSQLServers(t *testing.T) {
	t.Parallel()
	const password = "Zq7@/#%+Kx9"
	for kind, c := range map[testserver.Kind]struct{ driver, user, denied string }{
		testserver.KindPostgres: {"pgx", "CREATE USER typed SUPERUSER PASSWORD '" + password + "'", "password authentication failed"},
		testserver.KindMySQL:    {"mysql", "CREATE USER typed IDENTIFIED BY '" + password + "';GRANT ALL ON *.* TO typed", "Access denied"},
	} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			s := testserver.New(t, kind)
			db, err := sql.Open(c.driver, s.DSN)
			if err != nil {
				t.Fatal(err)
			}
			defer db.Close()
			_, _ = db.Exec("DROP USER IF EXISTS typed")
			for statement := range strings.SplitSeq(c.user, ";") {
				if _, err := db.Exec(statement); err != nil {
					t.Fatal(err)
				}
			}
			place, _, _ := strings.Cut(split(s.URL).rest[2:], "?")
			scheme := string(kind) + "://"
			refused(t, OpenExisting, s.URL, "onceward_records")
			sameStore(t, s.URL, scheme+"typed:"+password+"@"+place, scheme+place+"?pool_size=2&user=typed&password="+password)
			refused(t, Open, scheme+"typed:Zq7@#/Kx9@"+place, c.denied)
			refused(t, Open, scheme+"typed@"+place+"?password=Zq7@Kx9", c.denied)
			refused(t, Open, scheme+"typed:"+password+"@"+place+"nope", "nope")
		})
	}
}
