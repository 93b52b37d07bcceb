package server

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"

	"kvlab/engine/experiment"
	"kvlab/server/protocol"
)

const maxIDBytes = 128

// requestKeys has the keys that each type of request takes beside type and id.
// Those with a "!" are required.
var requestKeys = map[string][]string{
	protocol.TypeRun:    {"spec!", "detail", "dry_run"},
	protocol.TypeFollow: {"experiment!", "from", "detail"},
	protocol.TypePin:    {"experiment!", "lane", "span", "detail"},
	protocol.TypeReplay: {"experiment!", "watch!"},
	protocol.TypeVerify: {"experiment!"},
	protocol.TypeFetch:  {"experiment!", "view!"},
	protocol.TypeStudy:  {"study!", "dry_run"},
	protocol.TypeCancel: {},
	protocol.TypeLeave:  {},
}

func frameTooLarge(limit int64) error {
	return protocol.Problemf(protocol.CodeTooLarge, "the request is larger than this server's limit of %d bytes; shorten it", limit)
}

func (s *Server) parseRequest(data []byte) (r protocol.Request, err error) {
	if err := s.allowText(data); err != nil {
		return r, err
	}
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(data, &fields); err != nil {
		return r, unreadable(err, `{"type": "run", "id": "a", "spec": {...}}`)
	}
	maps.DeleteFunc(fields, func(_ string, value json.RawMessage) bool { return string(value) == "null" })
	if err := checkKeys(fields); err != nil {
		return r, err
	}
	if fields["watch"] != nil {
		r.Watch = &experiment.Watch{Position: -1, Layer: protocol.All, Head: protocol.All}
	}
	if text := ""; json.Unmarshal(fields["spec"], &text) == nil {
		if err := s.allowText([]byte(text)); err != nil {
			return r, err
		}
		spec, err := experiment.Parse([]byte(text))
		if err != nil {
			return r, err
		}
		r.Spec = &spec
		delete(fields, "spec")
	}
	data, _ = json.Marshal(fields) // it was just read
	switch err := decodeJSON(data, &r); {
	case err != nil:
		return r, err
	case len(r.ID) > maxIDBytes:
		return r, experiment.Invalidf("the id is longer than %d bytes; shorten it", maxIDBytes)
	case r.From < 0:
		return r, experiment.Invalidf("from is %d; steps count from 0", r.From)
	}
	return r, nil
}

func checkKeys(fields map[string]json.RawMessage) error {
	var kind string
	_ = json.Unmarshal(fields["type"], &kind) // what is not text is an unknown type
	keys, known := requestKeys[kind]
	if !known {
		return experiment.Unknown("type", kind, slices.Sorted(maps.Keys(requestKeys)))
	}
	var names []string
	for _, key := range append([]string{"type", "id!"}, keys...) {
		names = append(names, strings.TrimSuffix(key, "!"))
	}
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		if !slices.Contains(names, key) {
			return experiment.Unknown("key", key, names)
		}
	}
	for _, key := range append([]string{"id!"}, keys...) {
		if name, required := strings.CutSuffix(key, "!"); required && fields[name] == nil {
			return experiment.Invalidf("a frame of type %s needs the key %s; add it", kind, name)
		}
	}
	return nil
}

var kindNames = map[reflect.Kind]string{reflect.String: "a string", reflect.Int: "a whole number", reflect.Bool: "true or false", reflect.Slice: "a list"}

// decodeJSON refuses unknown keys, and words each fault as bad input.
func decodeJSON(data []byte, v any) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(v)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field != "" {
		return experiment.Invalidf("%s cannot be this %.40s; give %s", wrong.Field, wrong.Value, cmp.Or(kindNames[wrong.Type.Kind()], "what its schema under api/v1/schemas/ says"))
	}
	if err == nil || experiment.IsInvalid(err) {
		return err
	}
	return unreadable(err, "the API's manual shows")
}

func unreadable(err error, example string) error {
	if strings.Contains(err.Error(), "exceeded max depth") {
		return experiment.Invalidf("values are nested more than %d deep; flatten them", experiment.MaxDepth)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return experiment.Invalidf("the request is a JSON %.40s; send one object, as %s", wrong.Value, example)
	}
	return experiment.Invalidf("the request cannot be read (%.200s); send one JSON object, as %s", strings.TrimPrefix(err.Error(), "json: "), example)
}

// requestID finds the id of a frame that may be cut off or broken further on, so
// that its refusal reaches the right stream.
func requestID(data []byte) string {
	decoder := json.NewDecoder(bytes.NewReader(data))
	if first, err := decoder.Token(); err != nil || first != json.Delim('{') {
		return ""
	}
	for decoder.More() {
		var value json.RawMessage
		key, err := decoder.Token()
		if err != nil || decoder.Decode(&value) != nil {
			break
		}
		if id := ""; key == "id" && json.Unmarshal(value, &id) == nil && len(id) <= maxIDBytes {
			return id
		}
	}
	return ""
}
