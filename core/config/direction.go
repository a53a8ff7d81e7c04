package config

import (
	"regexp"
	"strings"
)

// Direction is the way that a binding's messages go.
type Direction int

// The directions. UnknownDirection is also that of a binding that goes both ways.
const (
	UnknownDirection Direction = iota
	Input
	Output
)

var (
	inputName  = regexp.MustCompile(`(^|[-_.])(in|input)([-_.]?\d+)?$|[a-z]In(put)?$`)
	outputName = regexp.MustCompile(`(^|[-_.])(out|output)([-_.]?\d+)?$|[a-z]Out(put)?$`)
)

// GuessDirection judges by the pipes, the name and the settings, since only an
// application's code says how it uses a binding. It is for tools that lack that code.
func (c *Config) GuessDirection(b Binding) Direction {
	var read, written bool
	for _, pipe := range c.Pipes {
		read, written = read || c.standsFor(pipe.From, b), written || c.standsFor(pipe.To, b)
	}
	name := b.Name
	for _, functions := range c.Functions {
		for _, suffix := range []string{"-in-0", "-out-0"} {
			if conventional := strings.Join(functions, "") + suffix; c.standsFor(conventional, b) {
				name = conventional
			}
		}
	}
	switch p := b.Producer; {
	case read && written:
		return UnknownDirection
	case written:
		return Output
	case read, inputName.MatchString(name):
		return Input
	case outputName.MatchString(name), len(p.RequiredGroups) > 0, p.PartitionKeyExpression != "", p.PartitionKeyExtractorName != "":
		return Output
	case b.Group != "":
		return Input
	default:
		return UnknownDirection
	}
}

func (c *Config) standsFor(name string, b Binding) bool {
	named, err := c.Binding(name)
	return err == nil && named.Name == b.Name
}
