package spel

import (
	"reflect"
	"slices"
	"strings"

	"github.com/expr-lang/expr/ast"
)

// parser is a recursive descent over SpEL's grammar that builds an expr tree.
type parser struct {
	tokens   []token
	selector bool
	depth    int
	lastRoot ast.Node // the latest mention of the payload or key
}

func parse(source string, selector bool) (root ast.Node, err error) {
	defer func() {
		switch r := recover().(type) {
		case nil:
		case failure:
			err = r.error
		default:
			panic(r)
		}
	}()
	p := &parser{tokens: lex(source), selector: selector}
	if p.peek().kind == tokenEnd {
		fail("it is empty")
	}
	root = p.expression()
	if p.peek().kind != tokenEnd {
		unexpected(p.peek())
	}
	return root, nil
}

func (p *parser) peek() token { return p.tokens[0] }

func (p *parser) next() token {
	t := p.tokens[0]
	if t.kind != tokenEnd {
		p.tokens = p.tokens[1:]
	}
	return t
}

// operatorWords are the operators that may be spelled out, in any case.
var operatorWords = map[string]string{
	"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">=",
	"div": "/", "mod": "%", "and": "&&", "or": "||", "not": "!", "matches": "matches",
}

// accept consumes and returns the next token if it is one of symbols.
func (p *parser) accept(symbols ...string) string {
	symbol := p.peek().text
	if p.peek().kind == tokenName {
		symbol = operatorWords[strings.ToLower(symbol)]
	}
	if !slices.Contains(symbols, symbol) {
		return ""
	}
	p.next()
	return symbol
}

func (p *parser) expect(symbol string) {
	if p.accept(symbol) != "" {
		return
	}
	if p.peek().kind == tokenEnd {
		fail("%s is missing at the end", symbol)
	}
	unexpected(p.peek())
}

// followedBy reports whether the next token is a name with symbol after it.
func (p *parser) followedBy(symbol string) bool {
	return p.peek().kind == tokenName && p.tokens[1].text == symbol
}

var refusals = map[string]string{
	"@":          "bean references (@name) are not supported",
	"&":          "bean references (&name) are not supported; the logical operator is && or and",
	"=":          "assignment (=) is not supported; to compare, write ==",
	"++":         "increment (++) is not supported",
	"--":         "decrement (--) is not supported",
	"^":          "the power operator (^) is not supported",
	"?[":         "selection (.?[...]) is not supported",
	"^[":         "selection (.^[...]) is not supported",
	"![":         "projection (.![...]) is not supported",
	"#{":         "templates (#{...}) are not supported; write the expression without #{ and }",
	"${":         "the placeholder (${...}) was not resolved",
	"instanceof": "the instanceof operator is not supported",
	"between":    "the between operator is not supported; write x >= a and x <= b",
	"'":          "a string lacks its closing '",
	`"`:          `a string lacks its closing "`,
}

func unexpected(t token) {
	if why, ok := refusals[strings.ToLower(t.text)]; ok {
		fail("%s", why)
	}
	if t.kind == tokenEnd {
		fail("it ends where a value is expected")
	}
	fail("unexpected %q at character %d", t.text, t.at)
}

func (p *parser) nested(parse func() ast.Node) ast.Node {
	p.depth++
	if p.depth > maxNesting {
		fail("it is nested more than %d deep", maxNesting)
	}
	defer func() { p.depth-- }()
	return parse()
}

func (p *parser) expression() ast.Node { return p.nested(p.conditional) }

func (p *parser) conditional() ast.Node {
	n := p.logical("||", func() ast.Node { return p.logical("&&", p.comparison) })
	switch p.accept("?:", "?") {
	case "?:":
		return &ast.BinaryNode{Operator: "??", Left: opaque(call(nullIfEmpty, n)), Right: opaque(p.expression())}
	case "?":
		then := p.expression()
		p.expect(":")
		return &ast.ConditionalNode{Cond: condition(n), Exp1: then, Exp2: p.expression()}
	default:
		return n
	}
}

func (p *parser) logical(operator string, operand func() ast.Node) ast.Node {
	n := operand()
	for p.accept(operator) != "" {
		n = &ast.BinaryNode{Operator: operator, Left: condition(n), Right: condition(operand())}
	}
	return n
}

// comparison does not chain: a < b < c is an error in SpEL.
func (p *parser) comparison() ast.Node {
	n := p.sum()
	switch operator := p.accept("==", "!=", "<", "<=", ">", ">=", "matches"); operator {
	case "":
		return n
	case "matches":
		pattern := compilePattern(literalText(p.sum(), "the pattern of matches"), true)
		return call(func(v any) any { return pattern.matches(must(toText(v))) }, n)
	default:
		return call(comparisons[operator], n, p.sum())
	}
}

func (p *parser) sum() ast.Node {
	return p.arithmetic(func() ast.Node { return p.arithmetic(p.unary, "*", "/", "%") }, "+", "-")
}

func (p *parser) arithmetic(operand func() ast.Node, operators ...string) ast.Node {
	n := operand()
	for {
		operator := p.accept(operators...)
		if operator == "" {
			return n
		}
		n = call(func(a, b any) any { return calculate(operator[0], a, b) }, n, operand())
	}
}

func (p *parser) unary() ast.Node {
	switch operator := p.accept("!", "-", "+"); operator {
	case "":
		return p.accessors(p.primary())
	case "!":
		return call(func(v any) any { return !must(toBool(v)) }, p.nested(p.unary))
	case "-":
		return call(func(v any) any { return calculate('-', int32(0), v) }, p.nested(p.unary))
	default:
		return call(func(v any) any { return calculate('*', int32(1), v) }, p.nested(p.unary))
	}
}

func (p *parser) primary() ast.Node {
	t := p.next()
	switch {
	case t.kind == tokenLiteral:
		return constant(t.value)
	case t.kind == tokenName:
		return p.name(t.text)
	case t.text == "#":
		return p.variable()
	case t.text == "{":
		return p.inline()
	case t.text != "(":
		unexpected(t)
	}
	n := p.expression()
	p.expect(")")
	return n
}

// list parses items separated by commas, up to and including end.
func (p *parser) list(end string, item func() ast.Node) []ast.Node {
	var items []ast.Node
	for p.accept(end) == "" {
		if len(items) > 0 && p.accept(",") == "" {
			p.expect(end)
		}
		items = append(items, item())
	}
	return items
}

// inline parses a list, {1, 2}, or a map, {a: 1} or {:}, after its brace.
func (p *parser) inline() ast.Node {
	empty := p.accept(":") != ""
	if !empty && (p.peek().kind == tokenEnd || p.peek().text == "}" || p.tokens[1].text != ":") {
		return &ast.ArrayNode{Nodes: p.list("}", p.expression)}
	}
	if empty && p.peek().text != "}" {
		p.expect("}")
	}
	var keys []string
	values := p.list("}", func() ast.Node {
		t := p.next()
		key, ok := t.value.(string)
		if _, keyword := keywords[strings.ToLower(t.text)]; t.kind == tokenName && !keyword {
			key = t.text
		} else if !ok {
			fail("the map key at character %d must be a name or a quoted string", t.at)
		}
		keys = append(keys, key)
		p.expect(":")
		return p.expression()
	})
	return call(func(values any) any {
		m := make(map[string]any, len(keys))
		for i, v := range values.([]any) {
			m[keys[i]] = v
		}
		return m
	}, &ast.ArrayNode{Nodes: values})
}

func constant(v any) ast.Node { return &ast.ConstantNode{Value: v} }

func environment() ast.Node { return &ast.IdentifierNode{Value: "$env"} }

// call builds a call of a function with one of the signatures that expr's
// machine calls directly, without reflection.
func call[F func(any) any | func(any, any) any](fn F, args ...ast.Node) ast.Node {
	callee := constant(fn)
	callee.SetType(reflect.TypeFor[F]())
	return &ast.CallNode{Callee: callee, Arguments: args}
}

func condition(n ast.Node) ast.Node {
	return opaque(call(func(v any) any { return must(toBool(v)) }, n))
}

// opaque stops expr from dereferencing an operand, as it does one of unknown type.
func opaque(n ast.Node) ast.Node {
	n.SetType(reflect.TypeFor[struct{}]())
	return n
}

// literalText returns the value of n, which must be a string literal.
func literalText(n ast.Node, what string) string {
	if c, ok := n.(*ast.ConstantNode); ok {
		if text, ok := c.Value.(string); ok {
			return text
		}
	}
	return fail("%s must be one quoted string", what).(string)
}
