// Package formula evaluates one-line scores on whole columns.
//
// expr-lang/expr parses the text, and none of its runtime is used: only the nodes
// handled here exist, so a formula cannot loop, call out or allocate at will.
package formula

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/file"
	"github.com/expr-lang/expr/parser"

	"kvlab/engine/experiment"
	"kvlab/engine/policy/column"
)

// Limits of a formula. Its memory is at most one column for each level of nesting, times three.
const (
	MaxLength = 2000
	MaxDepth  = 48
)

// Scope is what a formula can name. In is whatever its columns are read from.
type Scope[In any] struct {
	Columns map[string]func(in In, dst []float64)
	// Words are the strings that may be written in quotes. Each stands for its index.
	Words []string
}

// Program is a compiled formula. It is safe for concurrent use.
type Program[In any] struct {
	// Reads names the columns that it uses, and Quotes the words.
	Reads, Quotes []string

	// Each instruction works on a stack of columns, at places fixed when compiling.
	code   []func(in In, stack [][]float64)
	height int
	stacks sync.Pool
}

// Run writes the formula's value for each entry of in.
func (p *Program[In]) Run(in In, dst []float32) {
	stack, _ := p.stacks.Get().(*[][]float64)
	if stack == nil {
		stack = new(make([][]float64, p.height))
	}
	for i, col := range *stack {
		(*stack)[i] = slices.Grow(col[:0], len(dst))[:len(dst)]
	}
	for _, instruction := range p.code {
		instruction(in, *stack)
	}
	for i, v := range (*stack)[0] {
		dst[i] = float32(v)
	}
	p.stacks.Put(stack)
}

type compiler[In any] struct {
	*Program[In]
	source string
	scope  Scope[In]
	nodes  int
}

// Compile checks a formula. An error points at its column.
func Compile[In any](source string, scope Scope[In]) (*Program[In], error) {
	if n := utf8.RuneCountInString(source); n > MaxLength {
		return nil, experiment.Invalidf("the formula has %d characters; the limit is %d", n, MaxLength)
	}
	source = strings.NewReplacer("\n", " ", "\r", " ", "\t", " ").Replace(source)
	c := compiler[In]{Program: &Program[In]{}, source: source, scope: scope}
	tree, err := parser.Parse(source)
	if syntax, ok := errors.AsType[*file.Error](err); ok {
		return nil, c.errorAt(syntax.From, fmt.Errorf("%s; %s", syntax.Message, c.names()))
	} else if err != nil {
		return nil, c.errorAt(0, err)
	}
	if err := c.node(tree.Node, 0, 0); err != nil {
		return nil, err
	}
	return c.Program, nil
}

func (c *compiler[In]) names() string {
	return "a formula may use numbers, operators, the names " + strings.Join(slices.Sorted(maps.Keys(c.scope.Columns)), ", ") +
		", and the functions " + strings.Join(functionNames(), ", ")
}

func (c *compiler[In]) errorAt(offset int, err error) error {
	offset = max(0, min(offset, utf8.RuneCountInString(c.source)))
	return experiment.Invalidf("column %d: %v\n  %s\n  %s^", offset+1, err, c.source, strings.Repeat(" ", offset))
}

// node emits the code that leaves n's value at place top of the stack.
func (c *compiler[In]) node(n ast.Node, top, depth int) error {
	c.height = max(c.height, top+2) // a function may use the next place as scratch
	if depth > MaxDepth {
		return c.errorAt(n.Location().From, fmt.Errorf("the formula is nested more than %d deep; simplify it", MaxDepth))
	}
	// The parser uses one operand twice in "a ?: b" and "a < b < c", so nesting them doubles the work.
	c.nodes++
	if c.nodes > 2*MaxLength {
		return c.errorAt(n.Location().From, fmt.Errorf("the formula expands to more than %d operations; simplify it", 2*MaxLength))
	}
	op, operands, err := c.resolve(n, top)
	if err != nil {
		return c.errorAt(n.Location().From, err)
	}
	for i, operand := range operands {
		if err := c.node(operand, top+i, depth+1); err != nil {
			return err
		}
	}
	if op != nil {
		c.code = append(c.code, func(_ In, stack [][]float64) { op(stack[top:]) })
	}
	return nil
}

func (c *compiler[In]) resolve(n ast.Node, top int) (operation, []ast.Node, error) {
	switch n := n.(type) {
	case *ast.IntegerNode:
		return constant(float64(n.Value)), nil, nil
	case *ast.FloatNode:
		return constant(n.Value), nil, nil
	case *ast.BoolNode:
		return constant(truth(n.Value)), nil, nil
	case *ast.StringNode:
		if i := slices.Index(c.scope.Words, n.Value); i >= 0 {
			c.Quotes = append(c.Quotes, n.Value)
			return constant(float64(i)), nil, nil
		}
		return nil, nil, experiment.Unknown("role", n.Value, c.scope.Words)
	case *ast.IdentifierNode:
		fill := c.scope.Columns[n.Value]
		if fill == nil {
			return nil, nil, experiment.Unknown("name", n.Value, slices.Sorted(maps.Keys(c.scope.Columns)))
		}
		c.Reads = append(c.Reads, n.Value)
		c.code = append(c.code, func(in In, stack [][]float64) { fill(in, stack[top]) })
		return nil, nil, nil
	case *ast.UnaryNode:
		if op := unaryOperators[n.Operator]; op != nil {
			return op, []ast.Node{n.Node}, nil
		}
	case *ast.BinaryNode:
		if op := binaryOperators[n.Operator]; op != nil {
			return op, []ast.Node{n.Left, n.Right}, nil
		}
	case *ast.ConditionalNode:
		return choose, []ast.Node{n.Cond, n.Exp1, n.Exp2}, nil
	case *ast.BuiltinNode:
		return call(n.Name, n.Arguments)
	case *ast.CallNode:
		if name, ok := n.Callee.(*ast.IdentifierNode); ok {
			return call(name.Value, n.Arguments)
		}
	}
	return nil, nil, fmt.Errorf("this is not allowed; %s", c.names())
}

func call(name string, args []ast.Node) (operation, []ast.Node, error) {
	if pool := pools[name]; pool != nil {
		var width *ast.IntegerNode
		if len(args) == 2 {
			width, _ = args[1].(*ast.IntegerNode)
		}
		if width == nil || width.Value%2 != 1 || width.Value > column.MaxPool {
			return nil, nil, fmt.Errorf("%s takes a column and an odd number up to %d, as in %s(attn, 7)", name, column.MaxPool, name)
		}
		return func(s [][]float64) { pool(s[1], s[0], width.Value); copy(s[0], s[1]) }, args[:1], nil
	}
	forms, known := functions[name]
	if !known {
		return nil, nil, experiment.Unknown("function", name, functionNames())
	}
	if forms[len(args)] == nil {
		return nil, nil, fmt.Errorf("%s takes %s arguments, not %d", name,
			strings.ReplaceAll(strings.Trim(fmt.Sprint(slices.Sorted(maps.Keys(forms))), "[]"), " ", " or "), len(args))
	}
	return forms[len(args)], args, nil
}
