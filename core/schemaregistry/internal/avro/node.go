package avro

import (
	"fmt"
	"strings"

	"github.com/twmb/avro"
)

// node is a part of a schema, with each name replaced by what it stands for.
type node struct {
	*avro.SchemaNode
	// children are a record's fields or a union's branches, and item is an array's or map's.
	children []*node
	item     *node
	decimal  bool
	// objects counts a union's branches that are objects in JSON.
	objects int
}

func (n *node) isRecord() bool { return n.Type == "record" || n.Type == "error" }

func (n *node) isObject() bool { return n.isRecord() || n.Type == "map" }

func (n *node) fullName() string { return qualify(n.Namespace, n.Name) }

func qualify(namespace, name string) string {
	if namespace == "" || strings.Contains(name, ".") {
		return name
	}
	return namespace + "." + name
}

// unlessNull returns the other branch of a union with null, and any other node as it is.
func (n *node) unlessNull() *node {
	if n.Type == "union" && len(n.children) == 2 {
		for i, branch := range n.children {
			if branch.Type == "null" {
				return n.children[1-i]
			}
		}
	}
	return n
}

type linker struct {
	named            map[string]*node
	repeats, hasMaps bool
	err              error
}

func (l *linker) link(from *avro.SchemaNode, namespace string) *node {
	n := &node{SchemaNode: from, decimal: from.LogicalType == "decimal" && from.OkLogicalType()}
	switch from.Type {
	case "null", "boolean", "int", "long", "float", "double", "string", "bytes":
	case "enum", "fixed":
		l.named[n.fullName()] = n
	case "record", "error":
		name := n.fullName()
		l.named[name] = n
		for i := range from.Fields {
			n.children = append(n.children, l.link(&from.Fields[i].Type, name[:max(strings.LastIndexByte(name, '.'), 0)]))
		}
	case "union":
		for i := range from.Branches {
			n.children = append(n.children, l.link(&from.Branches[i], namespace))
			if n.children[i].isObject() {
				n.objects++
			}
		}
	case "array":
		n.item, l.repeats = l.link(from.Items, namespace), true
	case "map":
		n.item, l.repeats, l.hasMaps = l.link(from.Values, namespace), true, true
	default:
		for _, name := range []string{qualify(namespace, from.Type), from.Type} {
			if known := l.named[name]; known != nil {
				l.repeats = l.repeats || known.isRecord()
				return known
			}
		}
		l.err = fmt.Errorf("the type %q is not defined", from.Type)
	}
	return n
}
