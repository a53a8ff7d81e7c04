package kafka

import (
	"fmt"
	"maps"
	"regexp"
	"strings"
)

// derivedSuffix is what return, retry and delay topics add to the name of their source, and Spring's retry and dead-letter topics.
var derivedSuffix = regexp.MustCompile(`^(\..+\.return|\..+\.retry\..+|\.delay\..+|\.DLT|-dlt|-retry(-\d+)?)$`)

// isDerived reports whether a topic is named after one of the sources, because it holds its failed or waiting messages.
func isDerived(topic string, sources layout) bool {
	parked, isParked := strings.CutPrefix(topic, "error.")
	for i := range topic {
		if sources[topic[:i]] != nil && derivedSuffix.MatchString(topic[i:]) ||
			isParked && i < len(parked) && parked[i] == '.' && sources[parked[:i]] != nil {
			return true
		}
	}
	return false
}

// match returns the topics that the pattern stands for. It skips those from which
// messages would come twice or early, or be parked again without end.
func (c *consumer) match(all layout) layout {
	matched := maps.Clone(all)
	maps.DeleteFunc(matched, func(topic string, _ []string) bool { return !c.pattern.MatchString(topic) })
	found := layout{}
	for topic, leaders := range matched {
		if c.isDeadLetterTopic(topic) || c.isReturnTopic(topic, all) || isDerived(topic, matched) {
			c.binder.warn(fmt.Sprintf("the pattern %s skips the topic %s, which holds failed or waiting messages; "+
				"to read it, name it as a destination", c.spec.Destination, topic))
		} else {
			found[topic] = leaders
		}
	}
	return found
}
