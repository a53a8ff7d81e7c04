// Package logins holds the tests that run the recipes of docs/logins.md, on real brokers.
package logins
