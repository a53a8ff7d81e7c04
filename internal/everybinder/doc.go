// Package everybinder has only tests: those of what the host builds once for all
// binders. Each runs unchanged on every binder, through its plugin and a real broker.
package everybinder
