//go:build !amd64 && !arm64

package kernel

func native() []*set { return nil }

func nativeBytes(*set) []*byteSet { return nil }
