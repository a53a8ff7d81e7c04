// Package config reads an application's configuration by Spring Boot's rules:
// YAML and .properties files, profiles, imports, placeholders, environment
// variables and command-line overrides.
//
// [Load] resolves and checks the host's own keys. A binder's keys are checked
// later, against the options that the binder declares: see [Config.BinderFor].
// A [Config] is safe for concurrent use.
package config
