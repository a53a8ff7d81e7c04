// Package spel evaluates the part of the Spring Expression Language that
// Spring Cloud Stream configuration files use.
//
// SpEL's grammar and operators differ from expr's in ways that change results,
// so this package parses SpEL itself and builds an expr program in which every
// operator is a function with Java's semantics. What it cannot evaluate as
// Spring would is an error, at compile time wherever that can be known.
package spel

import (
	"errors"
	"fmt"
	"sync"

	"github.com/expr-lang/expr/compiler"
	"github.com/expr-lang/expr/conf"
	"github.com/expr-lang/expr/file"
	exprparser "github.com/expr-lang/expr/parser"
	"github.com/expr-lang/expr/vm"
)

const (
	maxSource  = 4096
	maxNesting = 64
)

// Message is the root of an expression.
type Message interface {
	// Payload returns a struct, pointer, map, slice, scalar, []byte or JSON. It
	// is called at most once in an evaluation, and only if the payload is read.
	Payload() (any, error)
	// Header returns a header's value and whether the message has it.
	Header(name string) (any, bool)
}

// An Expression is a compiled expression. It is safe for concurrent use.
type Expression struct {
	source   string
	selector bool
	program  *vm.Program
}

// Compile compiles an expression whose root is a message: payload and headers.
func Compile(source string) (*Expression, error) { return compile(source, false) }

// CompileSelector compiles an expression whose root is a partition key.
func CompileSelector(source string) (*Expression, error) { return compile(source, true) }

func compile(source string, selector bool) (*Expression, error) {
	if len(source) > maxSource {
		return nil, fmt.Errorf("the expression is %d bytes long; the limit is %d", len(source), maxSource)
	}
	e := &Expression{source: source, selector: selector}
	root, err := parse(source, selector)
	if err == nil {
		e.program, err = compiler.Compile(&exprparser.Tree{Node: root}, conf.CreateNew())
	}
	if err != nil {
		return nil, e.wrap(err)
	}
	return e, nil
}

// String returns the expression as it was written.
func (e *Expression) String() string { return e.source }

// Eval returns the expression's value for m. An Integer is an int32, a Long an
// int64, an inline list a []any and an inline map a map[string]any. Objects and
// arrays taken from a JSON payload are JSON, and share its memory.
func (e *Expression) Eval(m Message) (any, error) {
	if e.selector {
		return nil, e.wrap(errors.New("a selector is evaluated on a key, not a message"))
	}
	return e.run(m, nil)
}

// EvalKey returns a selector's value for a partition key.
func (e *Expression) EvalKey(key any) (any, error) {
	if !e.selector {
		return nil, e.wrap(errors.New("only a selector is evaluated on a key"))
	}
	return e.run(nil, key)
}

// Bool evaluates a condition. As in Spring, text such as "true" counts as a
// boolean, and null is an error.
func (e *Expression) Bool(m Message) (bool, error) { return evalAs(e, m, toBool) }

// Text returns Java's string form of the value. Null is an error.
func (e *Expression) Text(m Message) (string, error) { return evalAs(e, m, toText) }

// KeyText returns Java's string form of a partition key.
func KeyText(key any) (string, error) { return toText(normalize(key)) }

func evalAs[T any](e *Expression, m Message, to func(any) (T, error)) (result T, err error) {
	v, err := e.Eval(m)
	if err != nil {
		return result, err
	}
	if result, err = to(v); err != nil {
		err = e.wrap(err)
	}
	return result, err
}

func (e *Expression) wrap(err error) error {
	return fmt.Errorf("expression %q: %w", e.source, err)
}

// scope is the state of one evaluation.
type scope struct {
	machine vm.VM
	message Message
	root    any // the key, or the payload once loaded
	loaded  bool
}

var scopes = sync.Pool{New: func() any { return new(scope) }}

func (e *Expression) run(m Message, key any) (any, error) {
	s := scopes.Get().(*scope)
	s.message, s.root, s.loaded = m, key, e.selector
	v, err := s.machine.Run(e.program, s)
	s.message, s.root = nil, nil
	clear(s.machine.Stack[:cap(s.machine.Stack)])
	scopes.Put(s)
	if err == nil {
		return v, nil
	}
	if located, ok := errors.AsType[*file.Error](err); ok && located.Unwrap() != nil {
		err = located.Unwrap() // The location is in a source that expr never saw.
	}
	return nil, e.wrap(err)
}

// rawRoot returns the payload or key as the caller gave it.
func rawRoot(env any) any {
	s := env.(*scope)
	if !s.loaded {
		s.root, s.loaded = must(s.message.Payload()), true
	}
	return s.root
}

func rootValue(env any) any { return normalize(rawRoot(env)) }

func header(env, name any) (any, bool) {
	text, ok := asText(name)
	if !ok {
		return nil, false
	}
	v, ok := env.(*scope).message.Header(text)
	if failed, is := v.(Failed); is {
		panic(failure{failed.Err})
	}
	return normalize(v), ok
}

// Failed stands for a header that could not be read, and fails the expression that asks for it.
type Failed struct{ Err error }

// fail ends parsing or evaluation with an error. Functions report by panic
// because that is the one way that expr calls them without allocating; its
// machine recovers. Errors name types but never values, which may be secret.
func fail(format string, args ...any) any { panic(failure{fmt.Errorf(format, args...)}) }

type failure struct{ error }

func (f failure) Unwrap() error { return f.error }

func must[T any](v T, err error) T {
	if err != nil {
		panic(failure{err})
	}
	return v
}
