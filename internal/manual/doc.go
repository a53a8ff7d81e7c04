// Package manual holds the tests that follow docs/tutorial.md, and check every link to the manual.
package manual
