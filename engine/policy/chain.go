package policy

import (
	"maps"
	"slices"
	"strings"

	"kvlab/engine/experiment"
)

// Chain finds the Definition of each stage of a lane. Options are the lane's, with
// those for one stage written as "stage.option". A name that no policy has stands for
// a formula if the options give it a score.
func Chain(names []string, options map[string]any) ([]Definition, error) {
	plainScore := options["score"] != nil && options["score"] != "code" && options["score"] != "paper" // those two are lazy's
	unclaimed := !slices.ContainsFunc(names, func(name string) bool {
		_, err := Lookup(name)
		return err != nil && options[name+".score"] == nil
	})
	var stages []Definition
	var formulas []string
	for _, name := range names {
		d, err := Lookup(name)
		switch unknown := err != nil; {
		case (unknown || d.yields) && options[name+".score"] != nil:
			d = formulaPolicy.complete()
		case (unknown || d.yields && unclaimed) && plainScore:
			d, formulas = formulaPolicy.complete(), append(formulas, name)
		case unknown:
			return nil, err
		}
		stages = append(stages, d)
	}
	if len(formulas) > 1 {
		return nil, experiment.Invalidf("the stages %.40q and %.40q are both unknown, and score defines one formula; "+
			"correct a name, or give each its own STAGE.score", formulas[0], formulas[1])
	}
	return stages, nil
}

// Files lists the names of the files that a policy reads: profiles, and weights for allocation.
func Files(p experiment.Policy) []string {
	var profiles []string // the options whose value is a profile
	for name := range strings.SplitSeq(strings.ToLower(p.Name), "+") {
		d, _ := Lookup(strings.TrimSpace(name)) // an unknown name has no options
		for _, o := range d.Card.Options {
			if o.Type == "profile" {
				profiles = append(profiles, o.Name)
			}
		}
	}
	files := filesIn(p.Options, profiles)
	slices.Sort(files)
	return slices.Compact(files)
}

// filesIn collects the text under any of some keys, at any depth, and the files of an allocation.
func filesIn(options map[string]any, keys []string) (files []string) {
	for _, key := range slices.Sorted(maps.Keys(options)) {
		name := strings.ToLower(key[strings.LastIndex(key, ".")+1:])
		switch value := options[key].(type) {
		case string:
			if slices.Contains(keys, name) {
				files = append(files, strings.TrimSpace(value))
			}
		case map[string]any:
			if name == "allocation" {
				files = append(files, filesIn(value, []string{"profile", "file"})...)
			} else if name != "state" {
				files = append(files, filesIn(value, keys)...)
			}
		}
	}
	return files
}
