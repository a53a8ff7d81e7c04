// Package client speaks to a registry with Confluent's API, and tells its failures from its answers.
package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/twmb/franz-go/pkg/sr"
	"golang.org/x/oauth2"

	"github.com/streamhost/streamhost/core/schemaregistry/internal/format"
	"github.com/streamhost/streamhost/internal/serde"
)

const maxReferences = 256

// ErrNotFound is the registry's word that it has no such subject or schema.
var ErrNotFound = errors.New("not in the registry")

// ErrRules keeps a field that should be encrypted from being written in the clear.
var ErrRules = errors.New("has rules for its data, such as encryption, which cannot run here")

// Client is safe for concurrent use. It holds no connection between requests, which are rare.
type Client struct {
	api *sr.Client
	// address has no login, and login names the settings that have it.
	address, login string
}

// Schema is one that the registry has.
type Schema struct {
	ID     int
	Type   sr.SchemaType
	Source *format.Source
	// HasRules is set if writers must run a data contract's rules, such as encryption.
	HasRules bool
}

// ByID returns a schema with all that it refers to.
func (c *Client) ByID(ctx context.Context, id int) (Schema, error) {
	found, err := c.api.SchemaByID(ctx, id)
	if err != nil {
		return Schema{}, c.explain(err)
	}
	return c.complete(ctx, id, found)
}

// Latest is [Client.ByID] for a subject's newest version.
func (c *Client) Latest(ctx context.Context, subject string) (Schema, error) {
	found, err := c.api.SchemaByVersion(ctx, subject, -1)
	if err != nil {
		return Schema{}, c.explain(err)
	}
	return c.complete(ctx, found.ID, found.Schema)
}

func (c *Client) complete(ctx context.Context, id int, found sr.Schema) (Schema, error) {
	if found.Schema == "" {
		return Schema{}, fmt.Errorf("%w: %s answered without a schema; check schema.registry.url", serde.ErrUnavailable, c.address)
	}
	s := Schema{ID: id, Type: found.Type, Source: &format.Source{Text: found.Schema}}
	s.HasRules = hasRules(found)
	return s, c.addReferences(ctx, s.Source, found.References, map[sr.SchemaReference]*format.Source{})
}

func hasRules(s sr.Schema) bool {
	return s.SchemaRuleSet != nil && len(s.SchemaRuleSet.DomainRules) > 0
}

func (c *Client) addReferences(ctx context.Context, to *format.Source, references []sr.SchemaReference, known map[sr.SchemaReference]*format.Source) error {
	for _, reference := range references {
		if known[reference] == nil {
			if len(known) == maxReferences {
				return fmt.Errorf("it has more than %d references", maxReferences)
			}
			found, err := c.api.SchemaByVersion(sr.WithParams(ctx, sr.ShowDeleted), reference.Subject, reference.Version)
			if err != nil {
				return fmt.Errorf("its reference %q: %w", reference.Name, c.explain(err))
			}
			known[reference] = &format.Source{Name: reference.Name, Text: found.Schema.Schema}
			if err := c.addReferences(ctx, known[reference], found.References, known); err != nil {
				return err
			}
		}
		to.References = append(to.References, known[reference])
	}
	return nil
}

// Registration says how a schema gets its id.
type Registration struct {
	Type sr.SchemaType
	// Create registers it if the subject lacks it.
	Create, Normalize bool
}

// Register returns a schema's id under a subject. Each reference goes under its own name.
func (c *Client) Register(ctx context.Context, subject string, source *format.Source, r Registration) (id int, _ error) {
	if r.Normalize {
		ctx = sr.WithParams(ctx, sr.Normalize)
	}
	if err := c.refuseRules(ctx, subject); err != nil {
		return 0, err
	}
	versions := map[*format.Source]int{}
	err := source.Walk(func(each *format.Source) error {
		schema, under := sr.Schema{Schema: each.Text, Type: r.Type}, each.Name
		if each == source {
			under = subject
		}
		for _, reference := range each.References {
			schema.References = append(schema.References, sr.SchemaReference{Name: reference.Name, Subject: reference.Name, Version: versions[reference]})
		}
		found, err := c.register(ctx, under, schema, r.Create, each != source)
		if err == nil && hasRules(found.Schema) {
			return fmt.Errorf("the subject %q %w", under, ErrRules)
		}
		id, versions[each] = found.ID, found.Version
		return err
	})
	return id, err
}

// Adopt is [Client.Register] for a schema that the registry has under another subject.
func (c *Client) Adopt(ctx context.Context, subject string, id int, create bool) (int, error) {
	schema, err := c.api.SchemaByID(ctx, id)
	if err != nil {
		return 0, fmt.Errorf("schema %d: %w", id, c.explain(err))
	}
	if !hasRules(schema) { // or else the body's writer has run them
		if err := c.refuseRules(ctx, subject); err != nil {
			return 0, err
		}
	}
	found, err := c.register(ctx, subject, schema, create, false)
	return found.ID, err
}

// refuseRules goes by the latest version, whose rules a new one inherits.
func (c *Client) refuseRules(ctx context.Context, subject string) error {
	latest, err := c.api.SchemaByVersion(ctx, subject, -1)
	switch err = c.explain(err); {
	case err != nil && !errors.Is(err, ErrNotFound):
		return fmt.Errorf("subject %q: %w", subject, err)
	case hasRules(latest.Schema):
		return fmt.Errorf("the subject %q %w", subject, ErrRules)
	}
	return nil
}

// register looks first, which needs no right to write.
func (c *Client) register(ctx context.Context, subject string, schema sr.Schema, create, needsVersion bool) (sr.SubjectSchema, error) {
	found, err := c.api.LookupSchema(ctx, subject, schema)
	err = c.explain(err)
	if errors.Is(err, ErrNotFound) && create {
		found.ID, err = c.api.RegisterSchema(ctx, subject, schema, -1, -1)
		if err == nil && needsVersion {
			found, err = c.api.LookupSchema(ctx, subject, schema)
		}
		err = c.explain(err)
	} else if errors.Is(err, ErrNotFound) {
		err = fmt.Errorf("%w; register the schema, or set use.latest.version or auto.register.schemas", err)
	}
	if err != nil {
		return found, fmt.Errorf("subject %q: %w", subject, err)
	}
	return found, nil
}

// explain takes only the registry's own verdicts for answers. All else, such as
// a proxy's 404, might be mended without any change to a message.
func (c *Client) explain(err error) error {
	if err == nil {
		return nil
	}
	if denied, ok := errors.AsType[*oauth2.RetrieveError](err); ok { // whose text has the server's, and so perhaps the secret
		if denied.Response.StatusCode >= http.StatusInternalServerError {
			return fmt.Errorf("%w: bearer.auth.issuer.endpoint.url answered %d", serde.ErrUnavailable, denied.Response.StatusCode)
		}
		return c.loginFailed(fmt.Sprintf("its token server answered %d", denied.Response.StatusCode), c.login)
	}
	if untrusted, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return c.loginFailed(untrusted.Error(), "schema.registry.ssl.truststore.location")
	}
	answer, ok := errors.AsType[*sr.ResponseError](err)
	switch {
	case !ok && strings.Contains(err.Error(), "remote error: tls:"): // an alert has no exported type
		return c.loginFailed(err.Error(), "schema.registry.ssl.keystore.location")
	case !ok:
		return fmt.Errorf("%w: %s", serde.ErrUnavailable, err.Error())
	case answer.StatusCode == http.StatusUnauthorized, answer.StatusCode == http.StatusForbidden:
		return c.loginFailed(fmt.Sprintf("it answered %d", answer.StatusCode), cmp.Or(c.login, "basic.auth.user.info or bearer.auth.token"))
	case answer.ErrorCode/100 == http.StatusNotFound:
		return fmt.Errorf("%w: %.500s", ErrNotFound, answer.Message)
	case answer.ErrorCode != 0 && (answer.StatusCode == http.StatusConflict || answer.StatusCode == http.StatusUnprocessableEntity):
		return fmt.Errorf("the registry refuses the schema: %.2000s", answer.Message)
	case answer.StatusCode == http.StatusNotFound:
		return fmt.Errorf("%w: %s answered 404, and not as a registry does; check schema.registry.url", serde.ErrUnavailable, c.address)
	}
	return fmt.Errorf("%w: %s answered %d", serde.ErrUnavailable, c.address, answer.StatusCode)
}

func (c *Client) loginFailed(why, setting string) error {
	return fmt.Errorf("%w: %w at %s (%s); check %s", serde.ErrUnavailable, serde.ErrLogin, c.address, why, setting)
}
