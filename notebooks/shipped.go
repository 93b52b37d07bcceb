package notebooks

import (
	"embed"
	"io/fs"
)

// Tour is the name of the shipped notebook that the page opens first.
const Tour = "tour.md"

// Recordings names, for each shipped notebook that has one, the page's asset that holds
// its results. The tour plays its own while the model downloads, and any other opens on it.
var Recordings = map[string]string{Tour: "tour.zip", "reasoning.md": "reasoning.zip"}

//go:embed *.md
var shipped embed.FS

// Shipped returns the notebooks that come with kvlab, as NAME.md in one folder.
func Shipped() fs.FS { return shipped }
