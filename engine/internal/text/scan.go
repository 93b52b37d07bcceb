package text

import (
	"encoding/json"
	"fmt"
	"iter"
	"strconv"
	"strings"
)

// scanner walks the large parts of tokenizer.json, which encoding/json reads
// several times more slowly. Strings share the file's memory. After an error it
// stands at the end, so that every loop stops.
type scanner struct {
	data string
	at   int
	err  error
}

func (s *scanner) fail(want string) {
	if s.err == nil {
		s.err = fmt.Errorf("expected %s at byte %d", want, s.at)
	}
	s.at = len(s.data)
}

// peek skips white space and returns the next byte, or 0 at the end.
func (s *scanner) peek() byte {
	for ; s.at < len(s.data); s.at++ {
		if c := s.data[s.at]; c != ' ' && c != '\n' && c != '\r' && c != '\t' {
			return c
		}
	}
	return 0
}

func (s *scanner) accept(c byte) bool {
	if s.peek() != c {
		return false
	}
	s.at++
	return true
}

func (s *scanner) expect(c byte) {
	if !s.accept(c) {
		s.fail(strconv.QuoteRune(rune(c)))
	}
}

// items yields once before each item of a list or an object; the caller reads it.
func (s *scanner) items(open, closing byte) func(yield func() bool) {
	return func(yield func() bool) {
		s.expect(open)
		for first := true; s.err == nil && !s.accept(closing); first = false {
			if !first {
				s.expect(',')
			}
			if !yield() {
				return
			}
		}
	}
}

// keys yields each key of an object; the caller reads its value.
func (s *scanner) keys() iter.Seq[string] {
	return func(yield func(string) bool) {
		for range s.items('{', '}') {
			key := s.string()
			s.expect(':')
			if !yield(key) {
				return
			}
		}
	}
}

func (s *scanner) string() string {
	s.expect('"')
	start, escaped := s.at, false
	for ; s.at < len(s.data) && s.data[s.at] != '"'; s.at++ {
		if s.data[s.at] == '\\' {
			escaped = true
			s.at++
		}
	}
	s.expect('"')
	if s.err != nil {
		return ""
	}
	if !escaped {
		return s.data[start : s.at-1]
	}
	var text string
	if json.Unmarshal([]byte(s.data[start-1:s.at]), &text) != nil {
		s.fail("a valid string")
	}
	return text
}

// id reads a token id.
func (s *scanner) id() int32 {
	s.peek()
	start := s.at
	for s.at < len(s.data) && '0' <= s.data[s.at] && s.data[s.at] <= '9' {
		s.at++
	}
	id, err := strconv.Atoi(s.data[start:s.at])
	if err != nil || id >= maxTokens {
		s.fail(fmt.Sprintf("a token id below %d", maxTokens))
		return 0
	}
	return int32(id)
}

// raw returns the next value, whatever it is.
func (s *scanner) raw() (value json.RawMessage) {
	decoder := json.NewDecoder(strings.NewReader(s.data[s.at:]))
	if decoder.Decode(&value) != nil {
		s.fail("a JSON value")
		return json.RawMessage("null")
	}
	s.at += int(decoder.InputOffset())
	return value
}
