package main

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/streamhost/streamhost/core"
)

const recordShape = `want one object a line, as in {"payload": "text", "headers": {"name": 1}, "key": "k"}`

// record is a message as a line of JSON, which tail and dlq list write and send reads.
type record struct {
	Payload       jsontext.Value `json:"payload"`
	PayloadBase64 []byte         `json:"payloadBase64"`
	Key           jsontext.Value `json:"key"`
	KeyBase64     []byte         `json:"keyBase64"`
	Headers       members        `json:"headers"`
	HeaderTypes   map[string]any `json:"headerTypes"`
	ContentType   string         `json:"contentType"`
	ID            string         `json:"id"`

	// These tell where the message was. Send accepts them, and has no use for them.
	Destination jsontext.Value `json:"destination"`
	Partition   jsontext.Value `json:"partition"`
	Time        jsontext.Value `json:"time"`
	Rounds      jsontext.Value `json:"rounds"`
	Reason      jsontext.Value `json:"reason"`
}

// members is a JSON object in the order in which it was written.
type members []member

type member struct {
	name  string
	value jsontext.Value
}

// UnmarshalJSONFrom implements [json.UnmarshalerFrom].
func (m *members) UnmarshalJSONFrom(d *jsontext.Decoder) error {
	if d.PeekKind() != '{' {
		return json.UnmarshalDecode(d, new(map[string]any)) // takes null, and words the error
	}
	_, err := d.ReadToken()
	for err == nil && d.PeekKind() != '}' {
		var name jsontext.Token
		if name, err = d.ReadToken(); err == nil {
			next := member{name: name.String()}
			next.value, err = d.ReadValue()
			next.value = next.value.Clone()
			*m = append(*m, next)
		}
	}
	if err == nil {
		_, err = d.ReadToken()
	}
	return err
}

var strictly = json.RejectUnknownMembers(true)

func parseRecord(line []byte) (payload []byte, options []core.SendOption, err error) {
	var r record
	if err := json.Unmarshal(line, &r, strictly); err != nil {
		return nil, nil, fmt.Errorf("%s; %s", jsonFault(err), recordShape)
	}
	if r.Payload == nil && r.PayloadBase64 == nil {
		return nil, nil, errors.New(`no "payload"; ` + recordShape)
	}
	payload, payloadErr := parseBytes("payload", r.Payload, r.PayloadBase64)
	key, keyErr := parseBytes("key", r.Key, r.KeyBase64)
	options = make([]core.SendOption, 0, len(r.Headers)+3)
	if key != nil {
		options = append(options, core.Key(key))
	}
	for _, header := range r.Headers {
		value, err := parseHeader(header.value, r.HeaderTypes[header.name])
		if err != nil {
			return nil, nil, fmt.Errorf("header %q: %w", header.name, err)
		}
		options = append(options, core.Header(header.name, value))
	}
	if r.ContentType != "" {
		options = append(options, core.ContentType(r.ContentType))
	}
	return payload, append(options, core.ID(r.ID)), errors.Join(payloadErr, keyErr)
}

// jsonFault words an error in terms of the line instead of Go's types.
func jsonFault(err error) string {
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return fmt.Sprintf("not JSON at byte %d: %v", syntax.ByteOffset+1, syntax.Err)
	}
	semantic, ok := errors.AsType[*json.SemanticError](err)
	switch {
	case !ok || semantic.JSONPointer == "":
		return "not a JSON object"
	case errors.Is(err, json.ErrUnknownName):
		return fmt.Sprintf("unknown field %q", semantic.JSONPointer.LastToken())
	default:
		return fmt.Sprintf("%q has the wrong type or form", semantic.JSONPointer.LastToken())
	}
}

// parseBytes gives a string's text, nil for null, and any other value as it was written.
func parseBytes(field string, value jsontext.Value, binary []byte) ([]byte, error) {
	switch {
	case value == nil || value.Kind() == 'n':
		return binary, nil
	case binary != nil:
		return nil, fmt.Errorf("give %q or %q, not both", field, field+"Base64")
	case value.Kind() == '"':
		return jsontext.AppendUnquote([]byte{}, value)
	default:
		return value, nil
	}
}

// appendRecord writes a message so that parseRecord gives the same bytes back.
func appendRecord(out []byte, m *core.Message[[]byte], reason string) []byte {
	out = append(out, '{')
	if standsAsJSON(m) {
		out = append(append(out, `"payload":`...), m.Payload...)
	} else {
		out = appendBytes(out, "payload", m.Payload)
	}
	out = appendHeaders(append(out, ','), m.Headers)
	out = appendBytes(append(out, ','), "key", m.Key)
	if m.ID != "" {
		out = appendString(append(out, `,"id":`...), m.ID)
	}
	out = appendString(append(out, `,"contentType":`...), m.ContentType)
	out = appendString(append(out, `,"destination":`...), m.Destination)
	if m.Partition != core.NoPartition {
		out = strconv.AppendInt(append(out, `,"partition":`...), int64(m.Partition), 10)
	}
	if !m.Time.IsZero() {
		out = append(m.Time.UTC().AppendFormat(append(out, `,"time":"`...), time.RFC3339Nano), '"')
	}
	if m.Rounds > 0 {
		out = strconv.AppendInt(append(out, `,"rounds":`...), int64(m.Rounds), 10)
	}
	if reason != "" {
		out = appendString(append(out, `,"reason":`...), reason)
	}
	return append(out, '}')
}

// standsAsJSON reports whether a payload can be part of the line as it is, and be read back unchanged.
func standsAsJSON(m *core.Message[[]byte]) bool {
	value := jsontext.Value(m.Payload)
	return strings.Contains(m.ContentType, "json") && value.Kind() != '"' && value.Kind() != 'n' &&
		len(bytes.TrimSpace(value)) == len(value) && bytes.IndexByte(value, '\n') < 0 && bytes.IndexByte(value, '\r') < 0 && value.IsValid()
}

func appendBytes(out []byte, field string, data []byte) []byte {
	out = append(append(out, '"'), field...)
	switch {
	case data == nil:
		return append(out, `":null`...)
	case utf8.Valid(data):
		return appendString(append(out, `":`...), data)
	default:
		out = append(append(out, `":null,"`...), field...)
		return append(base64.StdEncoding.AppendEncode(append(out, `Base64":"`...), data), '"')
	}
}

func appendString[T string | []byte](out []byte, text T) []byte {
	out, _ = jsontext.AppendQuote(out, text) // it replaces what is not UTF-8, which only names can hold here
	return out
}
