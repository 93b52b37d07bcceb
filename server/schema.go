package server

import (
	"encoding/json"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/google/jsonschema-go/jsonschema"

	"kvlab/engine/experiment"
	"kvlab/server/protocol"
)

var schemaTypes = map[string]reflect.Type{
	"request": reflect.TypeFor[protocol.Request](),
	"frame":   reflect.TypeFor[protocol.Frame](),
	"run":     reflect.TypeFor[protocol.Run](),
	"spec":    reflect.TypeFor[experiment.Spec](),
	"result":  reflect.TypeFor[experiment.Result](),

	"info":     reflect.TypeFor[protocol.Info](),
	"check":    reflect.TypeFor[protocol.Check](),
	"share":    reflect.TypeFor[protocol.Share](),
	"link":     reflect.TypeFor[protocol.Link](),
	"served":   reflect.TypeFor[protocol.Served](),
	"notebook": reflect.TypeFor[protocol.Notebook](),
}

// writtenAs describes the types whose JSON is not that of their fields.
func writtenAs() map[reflect.Type]*jsonschema.Schema {
	text := func() *jsonschema.Schema { return &jsonschema.Schema{Type: "string"} }
	textOr := func(key string) *jsonschema.Schema {
		return &jsonschema.Schema{Types: []string{"string", "object"}, Properties: map[string]*jsonschema.Schema{key: text()}, Required: []string{key}}
	}
	return map[reflect.Type]*jsonschema.Schema{
		reflect.TypeFor[experiment.Budget]():  {Types: []string{"integer", "string"}, Description: `128, "25%" or "8MiB"`},
		reflect.TypeFor[experiment.Policy]():  {Types: []string{"string", "object"}, Description: "a name, or name beside the options of api/v1/policies"},
		reflect.TypeFor[experiment.Message](): textOr("role"),
		reflect.TypeFor[protocol.View]():      text(),
		reflect.TypeFor[time.Time]():          {Type: "string", Format: "date-time"},
		reflect.TypeFor[[]byte]():             {Type: "string", ContentEncoding: "base64"},
		reflect.TypeFor[json.RawMessage]():    {Types: []string{"object", "array", "string"}},
	}
}

func schema(r *http.Request) (*jsonschema.Schema, error) {
	name := strings.TrimSuffix(arg(r), ".json")
	if schemaTypes[name] == nil {
		return nil, protocol.Problemf(protocol.CodeNotFound, "%v", experiment.Unknown("schema", name, slices.Sorted(maps.Keys(schemaTypes))))
	}
	s, err := jsonschema.ForType(schemaTypes[name], &jsonschema.ForOptions{TypeSchemas: writtenAs()})
	if err != nil {
		return nil, err
	}
	s.Schema, s.Title = "https://json-schema.org/draft/2020-12/schema", "kvlab "+name
	switch name {
	case "request":
		s.Properties["type"].Enum = anys(slices.Sorted(maps.Keys(requestKeys))...)
		s.Properties["spec"].Type, s.Properties["spec"].Types = "", []string{"null", "object", "string"}
		s.Properties["watch"].Required, s.Properties["span"].Required = nil, []string{"start", "end"}
	case "frame":
		s.Properties["type"].Enum = anys(protocol.TypeAccepted, protocol.TypeProgress, protocol.TypeStep, protocol.TypeDone, protocol.TypeError)
		s.Required = []string{"type", "id"}
		s.Properties["step"] = &jsonschema.Schema{Type: "integer"} // the embedded Step hides this field from the generator
		fallthrough
	case "run", "result", "info", "check", "link", "served":
		allowNewKeys(s)
	case "notebook": // requests give only some of its keys
		s.Required = nil
		allowNewKeys(s)
	}
	return s, nil
}

// allowNewKeys lets a client that has kept a schema read what a later server sends.
func allowNewKeys(s *jsonschema.Schema) {
	if s == nil {
		return
	}
	if s.Properties != nil {
		s.AdditionalProperties = nil
	}
	allowNewKeys(s.Items)
	for _, property := range s.Properties {
		allowNewKeys(property)
	}
}

func anys(texts ...string) (values []any) {
	for _, text := range texts {
		values = append(values, text)
	}
	return values
}
