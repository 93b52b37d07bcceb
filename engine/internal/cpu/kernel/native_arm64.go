package kernel

import "golang.org/x/sys/cpu"

func native() []*set { return []*set{&neon} }

var neonBytes = byteSet{name: "NEON dot products", tiles: neondotTiles}

// nativeBytes lists the 8-bit tiles that this processor runs beside a set.
func nativeBytes(s *set) []*byteSet {
	if s == &neon && cpu.ARM64.HasASIMDDP {
		return []*byteSet{&neonBytes}
	}
	return nil
}
