package config

// The limits lie far above what real configurations need. docs/configuration.md lists them.
const (
	maxFileBytes  = 4 << 20
	maxFiles      = 256
	maxKeys       = 500_000 // keys and values in all files together, after aliases are expanded
	maxKeyBytes   = 1024
	maxDepth      = 64 // of YAML, of placeholders and of profile expressions
	maxValueBytes = 1 << 20
	maxExpansion  = 64 << 20 // bytes that aliases, or placeholders, may produce in all
	maxProfiles   = 256
	maxHints      = 200 // beyond so many messages, nobody reads the suggestions
	maxErrors     = 20
)
