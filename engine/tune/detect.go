package tune

import (
	"encoding/json"
	"strings"

	"kvlab/engine/experiment"
)

// Asked reports whether a text has the key tune, which makes a notebook's study a tuning.
func Asked(data []byte) bool {
	var keys map[string]json.RawMessage
	_ = experiment.Decode(data, &keys) // what cannot be read has no keys
	for key := range keys {
		if strings.EqualFold(key, "tune") {
			return true
		}
	}
	return false
}
