// Package mutants tests the conformance suite, on a correct reference binder and on broken ones.
package mutants
