// Package release holds tests of what users install. scripts/check-install does the slow ones.
package release
