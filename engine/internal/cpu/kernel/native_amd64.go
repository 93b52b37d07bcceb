package kernel

import "golang.org/x/sys/cpu"

// native takes F16C for granted, as no processor has AVX2 without it.
func native() []*set {
	switch {
	case !cpu.X86.HasAVX2 || !cpu.X86.HasFMA:
		return nil
	case cpu.X86.HasAVX512F && cpu.X86.HasAVX512DQ:
		return []*set{&avx512, &avx2}
	}
	return []*set{&avx2}
}

var (
	avx512VNNIBytes = byteSet{"AVX-512 VNNI", byteOffsets, avx512vnniTiles, nil}
	avxVNNIBytes    = byteSet{"AVX-VNNI", byteOffsets, avxvnniTiles, avxvnniByteTile_1x4}
	avx2Bytes       = byteSet{"AVX2", byteOffsets, avx2q8Tiles, avx2q8ByteTile_1x4}
)

// nativeBytes lists the 8-bit tiles that this processor runs beside a set, fastest first.
func nativeBytes(s *set) (list []*byteSet) {
	if s == &plain {
		return nil
	}
	if s == &avx512 && cpu.X86.HasAVX512VNNI {
		list = append(list, &avx512VNNIBytes)
	}
	if cpu.X86.HasAVXVNNI {
		list = append(list, &avxVNNIBytes)
	}
	return append(list, &avx2Bytes)
}
