package certify

import (
	"kvlab/engine/experiment"
	"kvlab/engine/policy"
)

// attachFiles has each policy of the list carry the files that it names.
func attachFiles(policies []experiment.Policy, read func(path string) ([]byte, error)) (err error) {
	for i, p := range policies {
		if policies[i], err = policy.Attach(p, read); err != nil {
			return err
		}
	}
	return nil
}
