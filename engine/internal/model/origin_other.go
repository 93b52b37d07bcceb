//go:build !unix

package model

func lastChange(string) int64 { return 0 }
