package experiment

import (
	"bytes"
	"strings"

	"go.yaml.in/yaml/v3"
)

// A parsed value takes far more memory than its text, so these are checked before values are made.
const (
	maxListedTokens  = 1 << 20
	maxAliasedValues = 1 << 18
)

// checkTokenList refuses a list of token ids that is too long to be worth parsing.
func checkTokenList(data []byte) error {
	for rest := data; len(rest) > maxListedTokens; {
		_, rest, _ = bytes.Cut(rest, []byte("tokens"))
		ids, inNumber := 0, false
		for len(rest) > 0 && strings.IndexByte("0123456789\":[,- \t\r\n", rest[0]) >= 0 {
			digit := rest[0] >= '0' && rest[0] <= '9'
			if digit && !inNumber {
				ids++
			}
			inNumber, rest = digit, rest[1:]
		}
		if ids > maxListedTokens {
			return Invalidf("a list of tokens has %d ids, and the limit is %d; shorten it", ids, maxListedTokens)
		}
	}
	return nil
}

// expansion measures what a tree's aliases stand for, without expanding them.
type expansion struct {
	// anchored has the size of each node that an alias may name, once the node is complete.
	anchored map[*yaml.Node]treeSize
	added    treeSize
}

type treeSize struct{ values, bytes int }

func (s *treeSize) add(other treeSize) {
	s.values += other.values
	s.bytes += other.bytes
}

func checkAliases(root *yaml.Node) error {
	e := expansion{anchored: map[*yaml.Node]treeSize{}}
	_, err := e.measure(root)
	return err
}

func (e *expansion) measure(n *yaml.Node) (treeSize, error) {
	if n.Kind == yaml.AliasNode {
		size, complete := e.anchored[n.Alias]
		e.added.add(size)
		if !complete || e.added.values > maxAliasedValues || e.added.bytes > MaxSpecBytes {
			return size, at(n, Invalidf("aliases expand the file by more than the limit of %d values or %d MiB; use fewer", maxAliasedValues, MaxSpecBytes>>20))
		}
		return size, nil
	}
	size := treeSize{1, len(n.Value)}
	for _, child := range n.Content {
		inner, err := e.measure(child)
		if err != nil {
			return size, err
		}
		size.add(inner)
	}
	if n.Anchor != "" {
		e.anchored[n] = size
	}
	return size, nil
}
