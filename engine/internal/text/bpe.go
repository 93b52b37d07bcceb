package text

import (
	"iter"
	"unicode/utf8"
)

// bpe is a vocabulary and its merges. Tokens are spelled as in tokenizer.json:
// in a byte-level one, with one printable character for each byte.
type bpe struct {
	ids    map[string]int32
	tokens []string
	// byteIDs is -1 for a byte that has no token.
	byteIDs [256]int32
	// merges is indexed by rank, and lastMerge gives for each token the highest rank that makes
	// it, or noMerge. A table of pairs would take several times as long to build at each start.
	merges    []merge
	lastMerge []int32
	// wholeWords takes a word that is in the vocabulary as it is, whatever the merges say.
	wholeWords bool
	// characters is nil for a byte-level vocabulary.
	characters *characters
}

// merge joins the first leftBytes of a token to the rest of it. Earlier is the rank of
// another merge that makes the same token, or noMerge.
type merge struct{ leftBytes, earlier int32 }

const noMerge = -1

// byteRunes is GPT-2's alphabet: a visible Latin-1 byte stands for itself, and the
// others take the characters from U+0100 on. runeBytes is its inverse.
var byteRunes, runeBytes = func() (runes [256]rune, bytes map[rune]byte) {
	bytes = map[rune]byte{}
	next := rune(0x100)
	for b := range rune(256) {
		runes[b] = b
		if b <= ' ' || 0x7f <= b && b <= 0xa0 || b == 0xad {
			runes[b] = next
			next++
		}
		bytes[runes[b]] = byte(b)
	}
	return runes, bytes
}()

// appendBytes appends the bytes for which a token stands.
func (b *bpe) appendBytes(dst []byte, id int32) []byte {
	if id < 0 || int(id) >= len(b.tokens) {
		return dst
	}
	if b.characters != nil {
		return b.appendCharacters(dst, id)
	}
	start := len(dst)
	for _, r := range b.tokens[id] {
		c, ok := runeBytes[r]
		if !ok {
			return append(dst[:start], b.tokens[id]...)
		}
		dst = append(dst, c)
	}
	return dst
}

// symbol is a token in a word's linked list. Its id is -1 once it has been merged into the one before.
type symbol struct {
	id, start, end int32
	prev, next     int32
}

// merger holds buffers that are reused from word to word.
type merger struct {
	symbols []symbol
	queue   minHeap // of rank<<32 | index of the left symbol
	spelled []byte
}

// merge yields the tokens of a word, in O(n log n) so that no word is too long.
func (m *merger) merge(b *bpe, word string) iter.Seq[symbol] {
	m.begin(b, word)
	for i := range m.symbols {
		m.offer(b, int32(i))
	}
	for len(m.queue) > 0 {
		top := m.queue.pop()
		i := int32(uint32(top))
		// An entry is stale if either symbol has changed since it was queued.
		if rank, id := m.pair(b, i); rank == int32(top>>32) {
			m.join(i, id)
			m.offer(b, m.symbols[i].prev)
			m.offer(b, i)
		}
	}
	return m.survivors
}

func (m *merger) survivors(yield func(symbol) bool) {
	for _, s := range m.symbols {
		if s.id >= 0 && !yield(s) {
			return
		}
	}
}

// begin makes the symbols from which a word is merged.
func (m *merger) begin(b *bpe, word string) {
	m.symbols = m.symbols[:0]
	if b.wholeWords {
		if id, ok := m.lookUp(b, word); ok {
			m.push(id, 0, len(word))
			return
		}
	}
	if b.characters != nil {
		m.beginCharacters(b, word)
		return
	}
	for i := range len(word) {
		if id := b.byteIDs[word[i]]; id >= 0 {
			m.push(id, i, i+1)
		}
	}
}

func (m *merger) lookUp(b *bpe, word string) (id int32, ok bool) {
	if b.characters != nil {
		id, ok = b.ids[word]
		return id, ok
	}
	m.spelled = m.spelled[:0]
	for i := range len(word) {
		m.spelled = utf8.AppendRune(m.spelled, byteRunes[word[i]])
	}
	id, ok = b.ids[string(m.spelled)]
	return id, ok
}

func (m *merger) push(id int32, start, end int) {
	n := int32(len(m.symbols))
	m.symbols = append(m.symbols, symbol{id: id, start: int32(start), end: int32(end), prev: n - 1, next: n + 1})
}

// pair returns the rank at which symbol i merges with the next, or noMerge, and the token that they make.
func (m *merger) pair(b *bpe, i int32) (rank, id int32) {
	if i < 0 || m.symbols[i].id < 0 || int(m.symbols[i].next) == len(m.symbols) {
		return noMerge, 0
	}
	left, right := b.tokens[m.symbols[i].id], b.tokens[m.symbols[m.symbols[i].next].id]
	m.spelled = append(append(m.spelled[:0], left...), right...)
	id, known := b.ids[string(m.spelled)]
	if !known {
		return noMerge, 0
	}
	rank = b.lastMerge[id]
	for rank != noMerge && int(b.merges[rank].leftBytes) != len(left) {
		rank = b.merges[rank].earlier
	}
	return rank, id
}

func (m *merger) offer(b *bpe, i int32) {
	if rank, _ := m.pair(b, i); rank != noMerge {
		m.queue.push(uint64(rank)<<32 | uint64(i))
	}
}

func (m *merger) join(i, id int32) {
	left := &m.symbols[i]
	right := &m.symbols[left.next]
	left.id, left.end, left.next = id, right.end, right.next
	right.id = -1
	if int(left.next) < len(m.symbols) {
		m.symbols[left.next].prev = i
	}
}

// minHeap is a binary heap; container/heap would allocate for every push.
type minHeap []uint64

func (p *minHeap) push(v uint64) {
	h := append(*p, v)
	for i := len(h) - 1; i > 0 && h[(i-1)/2] > h[i]; i = (i - 1) / 2 {
		h[i], h[(i-1)/2] = h[(i-1)/2], h[i]
	}
	*p = h
}

func (p *minHeap) pop() uint64 {
	h := *p
	top := h[0]
	h[0] = h[len(h)-1]
	h = h[:len(h)-1]
	for i, child := 0, 1; child < len(h); i, child = child, 2*child+1 {
		if child+1 < len(h) && h[child+1] < h[child] {
			child++
		}
		if h[i] <= h[child] {
			break
		}
		h[i], h[child] = h[child], h[i]
	}
	*p = h
	return top
}
