package chat

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"

	"github.com/ardanlabs/jinja"
)

const (
	maxTemplateBytes = 256 << 10
	// maxRange bounds all of one rendering's ranges together; the sandbox of transformers allows each 100,000.
	maxRange      = 1_000_000
	maxMacroDepth = 200

	// The library's own filters cannot be replaced, so templates are pointed at ours.
	ownFilter = "kvlab_"

	// insideTag passes over quoted text, which may hold what looks like the end of a tag.
	insideTag = `(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|[^'"])*?`
)

var (
	// replacedFilter finds tojson anywhere, and string where it cannot be part of a type such as "null | string".
	replacedFilter = regexp.MustCompile(`\|\s*(?:(tojson)\b|(string)(\s*(?:[)|~+]|-?[%}]\})))`)
	// generationTag marks the assistant's text for training, and prints what it holds.
	generationTag = regexp.MustCompile(`(\{%-?\s*)(end)?generation(\s*-?%\})`)
	anyTag        = regexp.MustCompile(`(?s)\{#.*?#\}|\{\{` + insideTag + `\}\}|\{%` + insideTag + `%\}`)
	macroStart    = regexp.MustCompile(`(?s)(\{%-?\s*macro\s.*?\)\s*)(-?%\})`)
	macroEnd      = regexp.MustCompile(`(\{%-?\s*)endmacro\b`)
)

// variant is one template. It is compiled on first use, so that a faulty one does not stop raw prompts.
type variant struct {
	compiled func() (*jinja.Template, error)
	callForm func() callForm
}

func (t *Template) setVariant(name, source string) {
	compiled := sync.OnceValues(func() (template *jinja.Template, err error) {
		defer recoverInto(&err)
		if len(source) > maxTemplateBytes {
			return nil, fmt.Errorf("it is over %d KiB", maxTemplateBytes>>10)
		}
		return jinja.Compile(adapt(source))
	})
	t.variants[name] = &variant{compiled, sync.OnceValue(func() callForm {
		template, _ := compiled() // a chat with a faulty template is refused before its calls matter
		return t.findCallForm(template)
	})}
}

// adapt rewrites a template so that the library renders it as transformers does.
func adapt(source string) string {
	source = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(source)
	source = strings.TrimSuffix(source, "\n")
	source = replacedFilter.ReplaceAllString(source, "|"+ownFilter+"$1$2$3")
	// Endless recursion would overflow the stack, which no program survives, so macros count their depth.
	source = macroStart.ReplaceAllString(source, "${1}%}{% set _ = kvlab_nest(1) $2")
	source = macroEnd.ReplaceAllString(source, "${1}set _ = kvlab_nest(-1) %}{% endmacro")
	source = generationTag.ReplaceAllStringFunc(source, strings.NewReplacer("endgeneration", "endif", "generation", "if true").Replace)
	// The library takes its first text for the start of a line, so that is given one.
	return partTags("{##}\n" + source)
}

// partTags puts a space, which is trimmed again, between tags that touch. The library
// trims the nearest text around a tag, even if other tags stand between them.
func partTags(source string) string {
	var out strings.Builder
	done := 0
	tags := anyTag.FindAllStringIndex(source, -1)
	for i := 1; i < len(tags); i++ {
		if end := tags[i-1][1]; end == tags[i][0] {
			closer := end - len("}}")
			out.WriteString(strings.TrimSuffix(source[done:closer], "-") + " -" + source[closer:end] + " ")
			done = end
		}
	}
	return out.String() + source[done:]
}

// variantFor returns the template for a chat, or nil if the model has none.
func (t *Template) variantFor(c Input) *variant {
	if forTools := t.variants["tool_use"]; c.Tools != nil && forTools != nil {
		return forTools
	}
	return t.variants["default"]
}

func render(template *jinja.Template, vars map[string]jinja.Value) (text string, err error) {
	defer recoverInto(&err)
	var used limits
	vars["range"] = jinja.NewCallable("range", used.countRange)
	vars["kvlab_nest"] = jinja.NewCallable("nest", used.nest)
	return template.RenderValues(vars)
}

// recoverInto turns a panic of the template library, which trusts its types, into an error.
func recoverInto(err *error) {
	if p := recover(); p != nil {
		*err = fmt.Errorf("%v", p)
	}
}

// limits is what one rendering has used.
type limits struct{ ranged, depth int64 }

func (l *limits) nest(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
	l.depth += args[0].AsInt()
	if l.depth > maxMacroDepth {
		return jinja.None(), fmt.Errorf("its macros nest more than %d deep", maxMacroDepth)
	}
	return jinja.None(), nil
}

// countRange is the range function.
func (l *limits) countRange(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
	bounds := [3]int64{0, 0, 1}
	if len(args) == 1 {
		args = []jinja.Value{jinja.NewInt(0), args[0]}
	}
	for i, arg := range args {
		if i >= len(bounds) || !arg.IsInt() {
			return jinja.Undefined(), errors.New("range takes one to three integers")
		}
		bounds[i] = arg.AsInt()
	}
	var items []jinja.Value
	for i, stop, step := bounds[0], bounds[1], bounds[2]; step > 0 && i < stop || step < 0 && i > stop; i += step {
		l.ranged++
		if l.ranged > maxRange {
			return jinja.Undefined(), fmt.Errorf("its ranges hold more than %d numbers", maxRange)
		}
		items = append(items, jinja.NewInt(i))
	}
	return jinja.NewList(items), nil
}
