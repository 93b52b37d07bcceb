//go:build !unix && !windows

package model

func dropPages([]byte) {}
