package form

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"kvlab/engine/experiment"
)

// The keys that hold a chat. Turns are replied to one by one, on one cache.
const (
	Messages = "messages"
	Turns    = "turns"
)

// Message is one item of a chat.
type Message struct {
	Role, Content string
	// Other lists the keys that the form does not show, such as tool_calls, and keeps as they are.
	Other []string
}

func messageMapping(item *yaml.Node) *yaml.Node {
	if item.Kind == yaml.MappingNode {
		return item
	}
	return newMessage("user", show(item))
}

func newMessage(role, content string) *yaml.Node {
	return with(with(&yaml.Node{Kind: yaml.MappingNode}, "role", textNode(role)), "content", contentNode(content))
}

// contentNode keeps an empty content, since a message must have one.
func contentNode(content string) *yaml.Node {
	if content == "" {
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str"}
	}
	return textNode(content)
}

// Chat returns the messages under a key.
func (f *Form) Chat(key string) (chat []Message) {
	for _, item := range items(child(f.root, key)) {
		mapping := messageMapping(item)
		m := Message{Role: show(child(mapping, "role")), Content: show(child(mapping, "content"))}
		for i := 0; i < len(mapping.Content); i += 2 {
			if i != find(mapping, "role") && i != find(mapping, "content") {
				m.Other = append(m.Other, mapping.Content[i].Value)
			}
		}
		chat = append(chat, m)
	}
	return chat
}

func (f *Form) setChat(key string, list []*yaml.Node) string {
	return f.set(key, &yaml.Node{Kind: yaml.SequenceNode, Content: list})
}

// SetMessage returns the source with the role or the content of message i changed.
func (f *Form) SetMessage(key string, i int, part, value string) string {
	list := items(child(f.root, key))
	if i >= len(list) {
		return f.source
	}
	list[i] = with(messageMapping(list[i]), part, contentNode(value))
	return f.setChat(key, list)
}

// AddMessage returns the source with an empty message at the chat's end.
func (f *Form) AddMessage(key, role string) string {
	return f.setChat(key, append(items(child(f.root, key)), newMessage(role, "")))
}

// RemoveMessage returns the source without message i.
func (f *Form) RemoveMessage(key string, i int) string {
	list := items(child(f.root, key))
	if i >= len(list) {
		return f.source
	}
	return f.setChat(key, slices.Delete(list, i, i+1))
}

// then goes on from a changed source, which parses as its original did.
func (f *Form) then(source string) *Form {
	if changed, err := Parse(source); err == nil {
		return changed
	}
	return f
}

// AsChat returns the source with all of its input, a prompt too, as one chat under a key.
func (f *Form) AsChat(key string) string {
	var list []*yaml.Node
	if prompt := strings.TrimSpace(f.Text("prompt") + f.Text("context") + "\n\n" + f.Text("question")); prompt != "" {
		list = append(list, newMessage("user", prompt))
	}
	list = slices.Concat(list, items(child(f.root, Messages)), items(child(f.root, Turns)))
	if len(list) == 0 {
		list = append(list, newMessage("user", ""))
	}
	return f.withoutInput(key).setChat(key, list)
}

// withoutInput removes every input but the one key, and what cannot stand beside a chat under it.
func (f *Form) withoutInput(key string) *Form {
	others := []string{"prompt", "context", "question", "tokens", "raw", Messages, Turns}
	if key != Turns {
		others = append(others, "answer_turns")
	}
	for _, other := range others {
		if other != key && f.Has(other) {
			f = f.then(f.set(other, nil))
		}
	}
	return f
}

// requestKeys gives the experiment's key for each key of a chat request that has one.
var requestKeys = map[string]string{
	"tools": "tools", "temperature": "temperature", "top_p": "top_p", "top_k": "top_k", "seed": "seed", "stop": "stop",
	"max_tokens": "max_tokens", "max_completion_tokens": "max_tokens", "chat_template_kwargs": "template",
}

// PasteChat returns the source with a pasted chat as its input: a list of messages, or a
// request as chat services export it. It also lists the request's keys that it left out.
func (f *Form) PasteChat(key, pasted string) (source string, ignored []string, err error) {
	request, err := pastedRequest(pasted)
	if err != nil {
		return "", nil, err
	}
	list := items(child(request, Messages))
	if system := child(request, "system"); system != nil {
		list = slices.Insert(list, 0, with(newMessage("system", ""), "content", system))
	}
	for i, item := range list {
		if list[i], err = plainMessage(item); err != nil {
			return "", nil, fmt.Errorf("message %d: %w", i+1, err)
		}
	}
	f = f.then(f.withoutInput(key).setChat(key, list))
	for i := 0; i < len(request.Content); i += 2 {
		name, value := request.Content[i].Value, request.Content[i+1]
		switch {
		case name == Messages || name == "system" || value.ShortTag() == "!!null":
		case requestKeys[name] != "":
			unquote(value)
			f = f.then(f.set(requestKeys[name], value))
		default:
			ignored = append(ignored, name)
		}
	}
	return f.source, ignored, nil
}

// pastedRequest finds the mapping that has the messages. Batch files wrap it in a key of their own.
func pastedRequest(pasted string) (*yaml.Node, error) {
	// The spec's own decoder bounds the size and the aliases, and words each fault.
	var data json.RawMessage
	if err := experiment.Decode([]byte(pasted), &data); err != nil {
		return nil, err
	}
	request := jsonNode(data)
	if request.Kind == yaml.SequenceNode {
		request = with(&yaml.Node{Kind: yaml.MappingNode}, Messages, request)
	}
	for _, wrapper := range []string{"body", "request", "params"} {
		if inner := child(request, wrapper); inner != nil && inner.Kind == yaml.MappingNode {
			request = inner
		}
	}
	if len(items(child(request, Messages))) == 0 {
		return nil, experiment.Invalidf(`this has no messages; paste a list such as [{"role": "user", "content": "Hello"}], or a request with the key messages`)
	}
	return request, nil
}

// plainMessage reads a message as a run would, and writes it with its content as one text.
func plainMessage(item *yaml.Node) (*yaml.Node, error) {
	var m experiment.Message
	if err := experiment.Decode([]byte(encode(item)), &m); err != nil {
		return nil, err
	}
	data, err := json.Marshal(m)
	mapping := with(jsonNode(data), "content", contentNode(m.Content))
	for i := 0; i < len(mapping.Content); i += 2 {
		unquote(mapping.Content[i])
	}
	mapping.Style = 0
	return with(mapping, "role", textNode(m.Role)), err
}

func jsonNode(data []byte) *yaml.Node {
	var document yaml.Node
	if yaml.Unmarshal(data, &document) != nil || len(document.Content) == 0 {
		return &yaml.Node{Kind: yaml.MappingNode}
	}
	return document.Content[0]
}
