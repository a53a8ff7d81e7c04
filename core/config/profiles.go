package config

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

var (
	profilesKey   = parsePath("spring.profiles")
	activeKey     = profilesKey.with("active")
	includeKey    = profilesKey.with("include")
	onProfileKey  = parsePath("spring.config.activate.on-profile")
	onPlatformKey = parsePath("spring.config.activate.on-cloud-platform")
	platformKey   = parsePath("spring.main.cloud-platform")

	profileName = regexp.MustCompile(`^[\pL\pN][\pL\pN_.+@-]*$`)
)

// chooseProfiles runs between the two passes.
func (l *loader) chooseProfiles() error {
	s := l.store()
	l.platform = l.cloudPlatform(s)
	l.profiles = []string{}
	var activate func(names []string, source *entry)
	activate = func(names []string, source *entry) {
		for _, name := range names {
			switch {
			case slices.Contains(l.profiles, name):
			case !profileName.MatchString(name):
				l.report.fail(source, "%q cannot be the name of a profile; use letters, digits and - _ . + @", name)
			case len(l.profiles) == maxProfiles:
				l.report.fail(source, "more than %d profiles are active", maxProfiles)
			default:
				l.profiles = append(l.profiles, name)
				activate(l.items(s.effective.under(profilesKey.with("group", name))))
				activate(l.includes[name], source)
			}
		}
	}
	for _, d := range slices.Concat(l.documents, l.overrides) {
		activate(l.items(d.under(includeKey))) // unlike other lists, these add up
	}
	activate(l.items(s.effective.under(activeKey)))
	if len(l.profiles) == 0 {
		activate(l.items(s.effective.under(profilesKey.with("default"))))
	}
	if len(l.profiles) == 0 {
		activate([]string{"default"}, &entry{origin: "default", key: activeKey.String()})
	}
	return l.report.err()
}

func (l *loader) cloudPlatform(s *store) string {
	if named, _ := l.items(s.effective.under(platformKey)); len(named) > 0 {
		return fold(named[0])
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
func (l *loader) isActive(d document, specific bool) (active, gated bool) {
	conditions, source := l.items(d.under(onProfileKey))
	old := false
	if source == nil {
		conditions, source = l.items(d.under(profilesKey))
		old = len(conditions) > 0
	}
	platforms, _ := l.items(d.under(onPlatformKey))
	gated = len(conditions) > 0 || len(platforms) > 0
	if l.profiles == nil {
		if old {
			for _, name := range conditions {
				included, _ := l.items(d.under(includeKey))
				l.includes[name] = append(l.includes[name], included...)
			}
		}
		return !gated, gated
	}
	active = len(platforms) == 0 || fold(platforms[0]) == l.platform
	active = active && l.anyHolds(conditions, old, source)
	if active && (gated || specific) {
		misplaced := d.under(activeKey)
		if !old {
			misplaced = append(misplaced, d.under(includeKey)...)
		}
		names, source := l.items(misplaced)
		if slices.ContainsFunc(names, func(name string) bool { return !slices.Contains(l.profiles, name) }) {
			l.report.fail(source, "a profile's own settings cannot activate profiles; use spring.profiles.group")
		}
	}
	return active, gated
}

// anyHolds evaluates a list of profile expressions. Under the old selector, a
// negated name that fails rules the document out whatever the others say.
func (l *loader) anyHolds(conditions []string, old bool, source *entry) bool {
	holds, open := false, true
	for _, condition := range conditions {
		ok, err := evaluateProfiles(condition, l.profiles)
		if err != nil {
			l.report.fail(source, "%v", err)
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
