// Command kvlab runs a language model under several KV-cache eviction policies.
package main

import "kvlab/cmd/cli"

// version is set by the linker.
var version = "devel"

func main() { cli.Main(version) }
