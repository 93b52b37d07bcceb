package resolve

import (
	"fmt"
	"math"
	"slices"

	"kvlab/engine/backend"
	"kvlab/engine/experiment"
)

// usualBudget stands for B in the defaults of a stage that has a threshold and no budget at all.
const usualBudget = 128

type budget struct {
	// entries is the limit for each KV head, and nominal the B of the options' defaults.
	entries, nominal int
	inPages          bool
}

// budget works out the budget of one stage of a chain.
func (p *Recipe) budget(d *draft, chain []*draft) (budget, error) {
	asked := p.Env.Budget
	raw, own := d.given["budget"]
	if own {
		var err error
		asked, err = experiment.ParseBudget(fmt.Sprint(raw))
		if err != nil {
			return budget{}, err
		}
	}
	unlimited := d.thresholded() && !own
	if unlimited && asked.IsZero() {
		asked.Entries = usualBudget
	}
	entries, err := p.entriesOf(asked, chain)
	if unlimited {
		return budget{entries: max(entries, p.Env.Total), nominal: entries}, err
	}
	return budget{entries: entries, nominal: entries, inPages: asked.Bytes > 0}, err
}

func (p *Recipe) entriesOf(b experiment.Budget, chain []*draft) (int, error) {
	base := p.percentBase(chain)
	switch {
	case b.IsZero():
		return 0, experiment.Invalidf("there is no budget; give one to the experiment or the policy, such as budget: 128 or budget: 25%%")
	case b.Bytes > 0:
		return p.entriesIn(b, chain)
	case b.Percent > 0:
		b.Entries = int(b.Percent*float64(base)/100 + 1e-9)
	}
	if b.Entries < 1 {
		return 0, experiment.Invalidf("budget %s of %d tokens keeps nothing; raise it", b, base)
	}
	return b.Entries, nil
}

// entriesIn divides a budget in bytes into whole pages for each head. The layers that
// no stage acts on take their share first.
func (p *Recipe) entriesIn(b experiment.Budget, chain []*draft) (int, error) {
	config := p.Env.Config
	layerPage := int64(config.KVHeads * backend.PageSize * p.Type.EntryBytes(config.HeadSize))
	var page, whole int64
	for layer := range config.Layers {
		if slices.ContainsFunc(chain, func(d *draft) bool { return slices.Contains(d.layers, layer) }) {
			page += layerPage
			continue
		}
		entries := p.Env.Total
		if window := config.Block(layer).Window; window > 0 {
			entries = min(entries, window)
		}
		whole += layerPage * int64((entries+backend.PageSize-1)/backend.PageSize)
	}
	switch {
	case b.Bytes >= whole+page:
		return int(min((b.Bytes-whole)/page*backend.PageSize, math.MaxInt32)), nil
	case whole > 0:
		return 0, experiment.Invalidf("budget %s is below the %d bytes of the layers that keep everything and one page for each other head; raise it", b, whole+page)
	}
	return 0, experiment.Invalidf("budget %s is below one page for each head, which takes %d bytes; raise it", b, page)
}

// percentBase is the length of which a budget in percent is a share.
func (p *Recipe) percentBase(chain []*draft) int {
	base := 0
	for _, d := range chain {
		when := d.Card.When
		if raw, given := d.given["when"]; given {
			o, _ := d.option("when")
			v, _ := convert(o, raw, 0) // settings reports a bad value
			when, _ = v.(string)
		}
		switch when {
		case AfterPrompt:
			base = max(base, p.Env.Context)
		case AfterQuestion, AfterFirstToken:
			base = max(base, p.Env.Prompt)
		default:
			base = p.Env.Total
		}
	}
	return base
}
