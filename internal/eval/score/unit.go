package score

import (
	"cmp"
	"strings"
)

// scales are the words that multiply a number.
var scales = map[string]int64{
	"hundred": 1e2, "thousand": 1e3, "lakh": 1e5, "million": 1e6, "crore": 1e7, "billion": 1e9, "trillion": 1e12,
	"百": 1e2, "千": 1e3, "万": 1e4, "百万": 1e6, "千万": 1e7, "亿": 1e8, "万亿": 1e12,
}

const scaleWords = `(?i:hundred|thousand|lakh|million|crore|billion|trillion)s?\b|百万|千万|万亿|[万亿]`

func scaleOf(word string) int64 { return scales[strings.TrimSuffix(strings.ToLower(word), "s")] }

// units gives each spelling of a unit, without a plural's s, its first spelling.
var units = firstSpellings(
	"mm millimeter millimetre 毫米", "cm centimeter centimetre 厘米", "m meter metre 米", "km kilometer kilometre 公里 千米",
	"inch inche", "ft foot feet", "yd yard", "mi mile", "acre", "ha hectare",
	"mg milligram", "g gram 克", "kg kilogram kilo 千克 公斤", "lb pound £", "oz ounce", "ton tonne 吨",
	"ml milliliter millilitre 毫升", "l liter litre 升", "gal gallon", "cup", "pint", "quart",
	"ms millisecond", "s sec second 秒", "min minute 分钟", "h hr hour 小时", "day 天", "week", "month", "year yr 年",
	"mi/h mph", "km/h kph kmh", "$ dollar usd 美元", "cent ¢", "€ euro eur", "¥ yuan yen 元",
	"% percent percentage pct", "° deg degree 度", "rad radian", "°c celsius ℃", "°f fahrenheit ℉", "kelvin", "am", "pm",
	"kb kilobyte", "mb megabyte", "gb gigabyte", "tb terabyte", "watt", "kw kilowatt", "kwh", "joule", "kj kilojoule",
	"volt", "mv millivolt", "newton", "kn kilonewton", "hz hertz", "khz", "mhz", "ghz", "pa pascal", "kpa", "mol mole",
)

func firstSpellings(lists ...string) map[string]string {
	first := map[string]string{}
	for _, list := range lists {
		spellings := strings.Fields(list)
		for _, spelling := range spellings {
			first[spelling] = spellings[0]
		}
	}
	return first
}

var (
	unitWord     = pattern(`°[cf]\b|[\pL]+|[/$€£¥¢%°℃℉]|-?\d`)
	unitSpelling = strings.NewReplacer("²", "2", "³", "3", ".", "", "° ", "°", "degrees c", "c", "degrees f", "f", "per cent", "%")
	unitPowers   = map[string]string{"square": "2", "sq": "2", "cubic": "3"}
	unitSuffixes = map[string]string{"squared": "2", "cubed": "3", "per": "/", "in": "inch"}
)

// unitName spells a unit in one way, so that "square metres" is "m 2". It stops at a
// word that is no unit. Where the first is none, as in "apples", that word is the name.
func unitName(text string) (name string, known bool) {
	var parts []string
	power := ""
	all := unitWord().FindAllString(unitSpelling.Replace(strings.ToLower(text)), -1)
	for i, word := range all {
		singular := strings.TrimSuffix(word, "s")
		afterUnit := len(parts) > 0 && parts[len(parts)-1] != "/"
		switch unit := cmp.Or(units[word], units[singular]); {
		case unitPowers[word] != "":
			power = unitPowers[word]
		case word == "in" && (afterUnit || len(all) > i+1 && len(all[i+1]) > 1): // the preposition
			return strings.Join(parts, " "), len(parts) > 0
		case unitSuffixes[word] != "":
			parts = append(parts, unitSuffixes[word])
		case afterUnit && strings.ContainsAny(word, "/0123456789"):
			parts = append(parts, word)
		case unit != "" && !afterUnit:
			parts = append(parts, strings.Fields(strings.ReplaceAll(unit, "/", " / ")+" "+power)...)
			power = ""
		case len(parts) == 0:
			return singular, false
		default:
			return strings.TrimSuffix(strings.Join(parts, " "), " /"), true
		}
	}
	return strings.Join(parts, " "), len(parts) > 0
}

// unitsAgree lets either side leave its unit out, or say less of it: "$" for "$ / h".
func unitsAgree(a, b string) bool {
	if len(a) > len(b) {
		a, b = b, a
	}
	return a == "" || a == b || a == "°" && strings.HasPrefix(b, a) || a == "$" && strings.HasPrefix(b, "$ /")
}
