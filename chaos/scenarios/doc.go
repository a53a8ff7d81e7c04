// Package scenarios tests, through the host's public API and the real plugin programs, the ways in
// which messaging libraries are known to fail. It has only tests.
package scenarios
