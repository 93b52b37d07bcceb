package backend

// Gatherer is implemented by a Model for which every answer costs a wait, so that all
// the lanes of a step can share one.
type Gatherer interface {
	// Gather announces what is about to be asked, and changes no answer. Until a cache
	// changes or Gather is called again, the Model can then answer from the host's memory.
	Gather(questions []Question) error
}

// Question is what will be asked of a cache. Several may name the same one, and
// what a Question leaves out may still be asked.
type Question struct {
	Cache *Cache
	// Columns will be read in every layer, as will the values and the newest Queries.
	Columns []Column
	Values  bool
	Queries int
	// Windows[layer] will be passed to ReadWindow.
	Windows [][]Window
	// Selection, if not nil, will be passed to Lowest.
	Selection *Selection
}

// PassSizer is implemented by a Model that chooses how much of a prompt it reads at once.
type PassSizer interface {
	// PassTokens is how many prompt tokens, of all caches together, keep the device busy.
	// It changes no result.
	PassTokens() int
}
