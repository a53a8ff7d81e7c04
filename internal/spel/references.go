package spel

import (
	"strings"
	"unicode"

	"github.com/expr-lang/expr/ast"
)

var keywords = map[string]any{"true": true, "false": false, "null": nil}

// name parses what starts with a name: a keyword, or a member of the root.
func (p *parser) name(name string) ast.Node {
	if v, ok := keywords[strings.ToLower(name)]; ok {
		return constant(v)
	}
	isCall := p.peek().text == "("
	switch {
	case name == "T" && isCall:
		fail("type references, T(...), are not supported")
	case strings.EqualFold(name, "new") && p.peek().kind == tokenName:
		return p.constructor()
	case !p.selector:
		return p.messageMember(name)
	case !isCall && propertyMethod(name) == nil:
		fail("unknown name %q: a selector sees only the partition key, as in #root %% 4 or hashCode() %% 4", name)
	}
	return p.member(p.root(), name, false)
}

func (p *parser) root() ast.Node {
	p.lastRoot = call(rootValue, environment())
	return p.lastRoot
}

// variable parses #root or #this, which are the same outside a selection.
func (p *parser) variable() ast.Node {
	if name := p.next().text; name != "root" && name != "this" {
		fail("the variable or function #%s is not supported", name)
	}
	if p.selector {
		return p.root()
	}
	if p.accept(".", "?.") == "" || p.peek().kind != tokenName {
		fail("the message as a whole has no value; use payload or headers")
	}
	return p.messageMember(p.next().text)
}

func (p *parser) messageMember(name string) ast.Node {
	if p.accept("(") != "" {
		if name != "getPayload" && name != "getHeaders" {
			fail("the function %s() is not supported", name)
		}
		p.expect(")")
		name = getterProperty(name)
	}
	switch name {
	case "payload":
		return p.root()
	case "headers":
		return p.header()
	}
	return fail(`unknown name %q: expressions start from payload or headers, as in payload.%[1]s or headers['%[1]s']; fixed text needs quotes, '%[1]s', which YAML writes as "'%[1]s'"`, name).(ast.Node)
}

// header parses the access that must follow the name headers.
func (p *parser) header() ast.Node {
	valueOrNull := func(env, name any) any {
		v, _ := header(env, name)
		return v
	}
	p.accept(".", "?.")
	if p.accept("[") != "" {
		return call(valueOrNull, environment(), p.subscript())
	}
	if p.peek().kind != tokenName || operatorWords[p.peek().text] != "" {
		fail("the headers as a whole have no value; name one, as in headers['name']")
	}
	name := p.next().text
	if p.accept("(") == "" {
		return call(headerProperty, environment(), constant(name))
	}
	switch args := p.list(")", p.expression); {
	case name == "get" && len(args) == 1:
		return call(valueOrNull, environment(), args[0])
	case name == "containsKey" && len(args) == 1:
		return call(func(env, name any) any {
			_, ok := header(env, name)
			return ok
		}, environment(), args[0])
	case (name == "getId" || name == "getTimestamp") && len(args) == 0:
		return call(valueOrNull, environment(), constant(getterProperty(name)))
	default:
		return fail("the method headers.%s() is not supported; use headers['name'] or headers.containsKey('name')", name).(ast.Node)
	}
}

// headerProperty is headers.name, which Spring refuses for a missing header,
// except for the two that have getters.
func headerProperty(env, name any) any {
	v, ok := header(env, name)
	if !ok && name != "id" && name != "timestamp" {
		fail("the message has no header %q; headers['%[1]s'] gives null instead of this error", name)
	}
	return v
}

// constructor parses new String(bytes), with UTF-8 as its optional charset.
func (p *parser) constructor() ast.Node {
	class := p.next().text
	for p.accept(".") != "" {
		class += "." + p.next().text
	}
	if class != "String" && class != "java.lang.String" {
		fail("the constructor new %s(...) is not supported", class)
	}
	p.expect("(")
	arg := p.expression()
	if arg == p.lastRoot {
		arg = call(rawRoot, environment()) // A JSON body as it is, not the value in it.
	}
	if p.accept(",") != "" && !strings.EqualFold(literalText(p.expression(), "the charset of new String"), "UTF-8") {
		fail("new String with a charset other than UTF-8 is not supported")
	}
	p.expect(")")
	return call(func(v any) any {
		if body, ok := v.(JSON); ok {
			return string(body)
		}
		return needText(normalize(v), "new String")
	}, arg)
}

// accessors parses the chain of .name, .method() and [index] after a value.
func (p *parser) accessors(n ast.Node) ast.Node {
	for {
		symbol := p.accept(".", "?.", "[")
		safe := symbol == "?."
		switch {
		case symbol == "":
			return n
		case symbol == "[" || safe && p.accept("[") != "":
			n = access(index, safe, n, p.subscript())
		case p.peek().text == "$" && p.tokens[1].text == "[":
			fail("selection (.$[...]) is not supported")
		case p.peek().kind == tokenName:
			n = p.member(n, p.next().text, safe)
		default:
			unexpected(p.peek())
		}
	}
}

// subscript parses an index after its bracket. A bare name is a key as it stands.
func (p *parser) subscript() ast.Node {
	var n ast.Node
	if _, keyword := keywords[strings.ToLower(p.peek().text)]; p.followedBy("]") && !keyword {
		n = constant(p.next().text)
	} else {
		n = p.expression()
	}
	p.expect("]")
	return n
}

// member parses the property or method of target whose name was just read.
func (p *parser) member(target ast.Node, name string, safe bool) ast.Node {
	if name == "class" || name == "getClass" {
		fail("Java classes (.%s) are not supported; a field of that name is ['class']", name)
	}
	if p.accept("(") == "" {
		return access(property, safe, target, constant(name))
	}
	args := p.list(")", p.expression)
	fn := bindMethod(name, args)
	if fn == nil {
		if field := getterProperty(name); field != "" && len(args) == 0 {
			return access(property, safe, target, constant(field))
		}
		fail("the method %s() with %d arguments is not supported", name, len(args))
	}
	// One argument is passed alone, to spare the common calls a slice.
	arg := constant(nil)
	if len(args) == 1 {
		arg = args[0]
	} else if len(args) > 1 {
		arg = &ast.ArrayNode{Nodes: args}
	}
	return access(func(v, arg any) any {
		if v == nil {
			fail("%s() is called on null; ?.%[1]s() gives null instead of this error", name)
		}
		return fn(v, arg)
	}, safe, target, arg)
}

// access applies fn to target, unless this is safe navigation and target is null.
func access(fn func(v, arg any) any, safe bool, target, arg ast.Node) ast.Node {
	if !safe {
		return call(fn, target, arg)
	}
	return call(func(v, arg any) any {
		if v == nil {
			return nil
		}
		return fn(v, arg)
	}, target, arg)
}

// getterProperty returns the JSON name that Jackson gives a getter, such as
// orderId for getOrderId or url for getURL, and "" if name is not a getter.
func getterProperty(name string) string {
	rest, ok := strings.CutPrefix(name, "get")
	if !ok {
		rest, ok = strings.CutPrefix(name, "is")
	}
	tail := strings.TrimLeftFunc(rest, unicode.IsUpper)
	if !ok || tail == rest {
		return ""
	}
	return strings.ToLower(strings.TrimSuffix(rest, tail)) + tail
}
