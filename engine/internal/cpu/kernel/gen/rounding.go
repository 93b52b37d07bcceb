package main

// These are kernel.Group and the places in a kernel.record.
const (
	group        = 64
	recordBytes  = 80
	recordHalves = 64
	recordWhole  = 72
	recordScale  = 76
)

// halfWords is the number of words in each half of a group.
const halfWords = strip / 2

// roundingKernels turn values into 8-bit codes. AVX-512 uses those of AVX2.
var roundingKernels = []namedKernel{{"spread", spread}, {"round", round}}

// foldLanes leaves in every lane of v the result of o on them all, farthest lanes first.
func (k *kernel) foldLanes(o op, v, spare vec) {
	for distance := k.lanes() / 2; distance > 0; distance /= 2 {
		k.swap(spare, v, distance)
		k.apply(o, v, v, spare)
	}
}

func spread(k *kernel) {
	signs := k.newWord()
	k.symbol(signs, "butterflySigns")
	// held names the register of each vector of the group.
	held, spare := make([]vec, group/k.lanes()), total+1
	k.label("next")
	for i := range held {
		held[i] = spare + 1 + vec(i)
		k.load(held[i], at(k.x, 4*i*k.lanes()))
	}
	for stage, distance := 0, 1; distance < k.lanes(); stage, distance = stage+1, 2*distance {
		k.load(v0, at(signs, 32*stage))
		for i, v := range held {
			k.swap(spare, v, distance)
			k.mulAdd(spare, v, v0)
			held[i], spare = spare, v
		}
	}
	for distance := 1; distance < len(held); distance *= 2 {
		for i := range held {
			if i&distance == 0 {
				k.apply(sub, spare, held[i], held[i+distance])
				k.apply(add, held[i], held[i], held[i+distance])
				held[i+distance], spare = spare, held[i+distance]
			}
		}
	}
	for i, v := range held {
		k.store(at(k.dst, 4*i*k.lanes()), v)
	}
	k.measure(held, signs)
	k.advance(k.dst, 4*group)
	k.advance(k.x, 4*group)
	k.advance(k.y, 8)
	k.countDown(k.n, group, "next")
}

// measure stores a kernel.extent. It destroys the held values.
func (k *kernel) measure(held []vec, signs word) {
	const peak, energy, magnitude = v2, v3, v4
	k.splat(magnitude, at(signs, 32*3))
	zero(k, peak)
	zero(k, energy)
	for first := 0; first < group; first += 2 * strip {
		for half := first; half < first+strip; half += halfWords {
			sum := held[half/k.lanes()]
			for i := half; i < half+halfWords; i += k.lanes() {
				a, b := held[i/k.lanes()], held[(i+strip)/k.lanes()]
				k.apply(add, v0, a, b)
				k.apply(mul, v0, v0, scalar)
				for _, v := range []vec{v0, a, b} {
					k.apply(and, v, v, magnitude)
					k.apply(larger, peak, peak, v)
				}
				k.apply(mul, a, a, a)
				k.apply(mul, b, b, b)
				k.apply(add, a, a, b)
				if a != sum {
					k.apply(add, sum, sum, a)
				}
			}
			k.foldLanes(add, sum, v0)
			k.apply(larger, energy, energy, sum)
		}
	}
	k.foldLanes(larger, peak, v0)
	k.storeFirst(at(k.y, 0), peak)
	k.storeFirst(at(k.y, 4), energy)
}

func round(k *kernel) {
	const inverse, offsets, sums = scalar, total + 1, total + 2
	pitch, table := argument(k, "m"), k.newWord()
	k.symbol(table, "byteOffsets")
	k.splat(offsets, at(table, 0))
	k.label("next")
	k.splat(inverse, at(k.y, 0))
	for half := range 2 {
		zero(k, sums)
		for i := half * halfWords; i < (half+1)*halfWords; i += k.lanes() {
			codes := []vec{v0, v1, v2, v3}
			for s, v := range codes {
				k.load(v, at(k.x, 4*(s*strip+i)))
				k.apply(mul, v, v, inverse)
				k.toInt(v)
			}
			k.apply(addInt, v4, v2, v3)
			k.shiftLeft(v4, 16)
			for _, v := range []vec{v0, v1, v4} {
				k.apply(addInt, sums, sums, v)
			}
			// With the offsets added no code is negative, so none borrows from the next.
			k.apply(addInt, v0, v0, offsets)
			for s, v := range codes[1:] {
				k.shiftLeft(v, 8*(s+1))
				k.apply(addInt, v0, v0, v)
			}
			k.apply(xor, v0, v0, offsets)
			k.store(at(k.dst, 4*i), v0)
		}
		k.foldLanes(addInt, sums, v0)
		k.storeFirst(at(k.dst, recordHalves+4*half), sums)
	}
	k.addWord(k.dst, pitch)
	k.advance(k.x, 4*group)
	k.advance(k.y, 8)
	k.countDown(k.n, group, "next")
}
