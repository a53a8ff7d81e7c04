package layers

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/streamhost/streamhost/core/config/internal/property"
)

var (
	profilesKey   = property.Parse("spring.profiles")
	activeKey     = profilesKey.With("active")
	includeKey    = profilesKey.With("include")
	onProfileKey  = property.Parse("spring.config.activate.on-profile")
	onPlatformKey = property.Parse("spring.config.activate.on-cloud-platform")
	platformKey   = property.Parse("spring.main.cloud-platform")

	profileName = regexp.MustCompile(`^[\pL\pN][\pL\pN_.+@-]*$`)
)

// chooseProfiles runs between the two passes.
func (l *loader) chooseProfiles() error {
	s := l.store()
	l.platform = l.cloudPlatform(s)
	l.profiles = []string{}
	var activate func(names []string, source *property.Entry)
	activate = func(names []string, source *property.Entry) {
		for _, name := range names {
			switch {
			case slices.Contains(l.profiles, name):
			case !profileName.MatchString(name):
				l.report.Fail(source, "%q cannot be the name of a profile; use letters, digits and - _ . + @", name)
			case len(l.profiles) == maxProfiles:
				l.report.Fail(source, "more than %d profiles are active", maxProfiles)
			default:
				l.profiles = append(l.profiles, name)
				activate(l.items(s.Effective.Under(profilesKey.With("group", name))))
				activate(l.includes[name], source)
			}
		}
	}
	for _, d := range slices.Concat(l.documents, l.overrides) {
		activate(l.items(d.Under(includeKey))) // unlike other lists, these add up
	}
	activate(l.items(s.Effective.Under(activeKey)))
	if len(l.profiles) == 0 {
		activate(l.items(s.Effective.Under(profilesKey.With("default"))))
	}
	if len(l.profiles) == 0 {
		activate([]string{"default"}, &property.Entry{Origin: "default", Key: activeKey.String()})
	}
	return l.report.Err()
}

func (l *loader) cloudPlatform(s *Store) string {
	if named, _ := l.items(s.Effective.Under(platformKey)); len(named) > 0 {
		return property.Fold(named[0])
	}
	for _, sign := range [][2]string{
		{"VCAP_APPLICATION", "cloudfoundry"}, {"VCAP_SERVICES", "cloudfoundry"}, {"DYNO", "heroku"},
		{"NOMAD_ALLOC_ID", "nomad"}, {"KUBERNETES_SERVICE_HOST", "kubernetes"},
	} {
		if s.latest[sign[0]] != nil {
			return sign[1]
		}
	}
	return "none"
}

// isActive reports whether d counts in this pass, and whether that hangs on a condition.
func (l *loader) isActive(d property.Document, specific bool) (active, gated bool) {
	conditions, source := l.items(d.Under(onProfileKey))
	old := false
	if source == nil {
		conditions, source = l.items(d.Under(profilesKey))
		old = len(conditions) > 0
	}
	platforms, _ := l.items(d.Under(onPlatformKey))
	gated = len(conditions) > 0 || len(platforms) > 0
	if l.profiles == nil {
		if old {
			for _, name := range conditions {
				included, _ := l.items(d.Under(includeKey))
				l.includes[name] = append(l.includes[name], included...)
			}
		}
		return !gated, gated
	}
	active = len(platforms) == 0 || property.Fold(platforms[0]) == l.platform
	active = active && l.anyHolds(conditions, old, source)
	if active && (gated || specific) {
		misplaced := d.Under(activeKey)
		if !old {
			misplaced = append(misplaced, d.Under(includeKey)...)
		}
		names, source := l.items(misplaced)
		if slices.ContainsFunc(names, func(name string) bool { return !slices.Contains(l.profiles, name) }) {
			l.report.Fail(source, "a profile's own settings cannot activate profiles; use spring.profiles.group")
		}
	}
	return active, gated
}

// anyHolds evaluates a list of profile expressions. Under the old selector, a
// negated name that fails rules the document out whatever the others say.
func (l *loader) anyHolds(conditions []string, old bool, source *property.Entry) bool {
	holds, open := false, true
	for _, condition := range conditions {
		ok, err := evaluateProfiles(condition, l.profiles)
		if err != nil {
			l.report.Fail(source, "%v", err)
		}
		if name, negated := strings.CutPrefix(condition, "!"); old && negated && profileName.MatchString(name) {
			if !ok {
				return false
			}
			continue
		}
		holds, open = holds || ok, false
	}
	return holds || open
}

var (
	profileWord = regexp.MustCompile(`[^()&|!\s]+`)
	// profileTerm matches what can be evaluated next, once each name is a 1 or a 0.
	profileTerm = regexp.MustCompile(`![01]|\([01]((&[01])*|(\|[01])*)\)`)
)

// evaluateProfiles evaluates an expression such as "prod & (eu | !cloud)", from the inside out.
func evaluateProfiles(expression string, active []string) (bool, error) {
	digit := map[bool]string{true: "1", false: "0"}
	text := profileWord.ReplaceAllStringFunc(expression, func(name string) string { return digit[slices.Contains(active, name)] })
	text = "(" + strings.Join(strings.Fields(text), "") + ")"
	for range maxDepth {
		text = profileTerm.ReplaceAllStringFunc(text, func(term string) string {
			if strings.Contains(term, "&") {
				return digit[!strings.Contains(term, "0")]
			}
			return digit[strings.Contains(term, "1") != (term[0] == '!')]
		})
	}
	if len(text) != 1 {
		return false, fmt.Errorf("%.100q is not a profile expression; join names with !, & and |, and use parentheses to mix & with |", expression)
	}
	return text == "1", nil
}
