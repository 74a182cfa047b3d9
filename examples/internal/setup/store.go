package setup

import (
	"context"
	"database/sql"
	"errors"
	"io"
	"net/url"
	"strings"

	"github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib" // the "pgx" driver
	"github.com/redis/go-redis/v9"
	_ "modernc.org/sqlite" // the "sqlite" driver

	"github.com/onceward/onceward/idem"
	"github.com/onceward/onceward/store/redisstore"
	"github.com/onceward/onceward/store/sqlstore"
)

const maxConns = 16

// openStore builds a store on a client of our own, as an application does with the one it already has.
func openStore(ctx context.Context, address string) (idem.Store, io.Closer, error) {
	switch scheme, path, _ := strings.Cut(address, ":"); scheme {
	case "sqlite":
		return openSQL(ctx, "sqlite", path, sqlstore.SQLite)
	case "postgres", "postgresql":
		return openSQL(ctx, "pgx", address, sqlstore.Postgres)
	case "mysql":
		u, err := url.Parse(address)
		if err != nil {
			return nil, nil, errors.Unwrap(err) // without the URL, which may hold a password
		}
		config := mysql.NewConfig()
		config.Net, config.Addr, config.DBName, config.User = "tcp", u.Host, strings.TrimPrefix(u.Path, "/"), u.User.Username()
		config.Passwd, _ = u.User.Password()
		return openSQL(ctx, "mysql", config.FormatDSN(), sqlstore.MySQL)
	case "redis", "rediss":
		options, err := redis.ParseURL(address)
		if err != nil {
			return nil, nil, err
		}
		options.ContextTimeoutEnabled = true
		client := redis.NewClient(options)
		store, err := redisstore.New(ctx, client, redisstore.Options{})
		if err != nil {
			return nil, nil, errors.Join(err, client.Close())
		}
		return store, client, nil
	default:
		return nil, nil, errors.New("-store must start with sqlite:, redis://, postgres:// or mysql://")
	}
}

func openSQL(ctx context.Context, driver, source string, dialect sqlstore.Dialect) (idem.Store, io.Closer, error) {
	db, err := sql.Open(driver, source)
	if err != nil {
		return nil, nil, err
	}
	db.SetMaxOpenConns(maxConns)
	db.SetMaxIdleConns(maxConns)
	store, err := sqlstore.New(ctx, db, dialect, sqlstore.Options{})
	if err != nil {
		return nil, nil, errors.Join(err, db.Close())
	}
	return store, closers{store, db}, nil
}

type closers []io.Closer

func (cs closers) Close() (err error) {
	for _, c := range cs {
		err = errors.Join(err, c.Close())
	}
	return err
}
