package task

import (
	"math/rand/v2"
	"strings"
)

var (
	adjectives = strings.Fields(`amber ancient black blue bright bronze broken copper crimson dusty eastern empty frozen
		golden gray green heavy hidden hollow iron little lonely narrow northern orange painted purple quiet red round
		royal rusty silent silver southern stone sunny tall velvet western white wild wooden yellow`)
	nouns = strings.Fields(`anchor apple arrow badger balloon basket beacon bell bicycle blanket bottle bridge bucket
		butterfly cabin camel candle canoe carpet castle cherry chimney clock compass crown curtain dolphin dragon drum
		eagle engine falcon feather fountain fox garden giraffe glove guitar hammer harbor helmet horse island jacket
		kettle kite ladder lantern lemon lion magnet meadow mirror monkey needle onion orchard otter owl palace parrot
		pebble pencil piano pillow planet pumpkin rabbit ribbon rocket saddle shovel spider spoon statue temple tiger
		tower trumpet tulip tunnel turtle umbrella violin wagon walnut whale window wolf zebra`)
)

// The parts of filler prose. It holds no digit and no name, so it is never an answer.
var (
	proseTimes = strings.Split("In the morning|By noon|After the rain|Late in the day|Most weeks|Before the frost|"+
		"On market days|Toward evening|In early spring|Now and then|During the harvest|When the wind dropped", "|")
	proseWho = strings.Split("the baker|a neighbor|the ferryman|an old teacher|the postman|a young farmer|the doctor|"+
		"a traveler|the carpenter|the innkeeper|a shepherd|the librarian|a fisherman|the tailor", "|")
	proseDid = strings.Split("swept the front steps|mended a fence|carried water|talked about the weather|"+
		"sorted old letters|watched the clouds|stacked firewood|hummed a slow tune|read the newspaper|planted beans|"+
		"waited for a friend|ate some bread|drew a map|folded the laundry|fed the hens|took a short rest", "|")
	proseWhere = strings.Split("near the mill|beside the river|behind the school|at the edge of town|under the trees|"+
		"along the main road|in the village square|by the old well|outside the barn|on the hill", "|")
	noise = []string{"The tide comes in.", "The tide goes out.", "The day is long.", "The night is calm."}
)

func prose(r *rand.Rand) string {
	return pick(r, proseTimes) + ", " + pick(r, proseWho) + " " + pick(r, proseDid) + " " + pick(r, proseWhere) + "."
}

// filler returns the item's filler sentences.
func (d *draw) filler() []string {
	sentences := make([]string, d.fill)
	for i := range sentences {
		switch word(d.Filler) {
		case "noise":
			sentences[i] = noise[i%len(noise)]
		case "needles":
			sentences[i] = d.decoy()
		default:
			sentences[i] = prose(d.padding)
		}
	}
	return sentences
}

// madeUp returns a word that can be said and means nothing.
func madeUp(r *rand.Rand, syllables int) string {
	const consonants, vowels = "bdfgklmnprstvz", "aeiou"
	var text []byte
	for range syllables {
		text = append(text, pick(r, []byte(consonants)), pick(r, []byte(vowels)))
	}
	return string(text)
}
