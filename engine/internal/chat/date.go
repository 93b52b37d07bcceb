package chat

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/ardanlabs/jinja"
	"github.com/ncruces/go-strftime"
)

// DefaultDate stands for today, as the real date would change every prompt at midnight.
const DefaultDate = "2025-01-01"

// todayFunction returns the strftime_now of transformers, stopped at the start of a day.
func todayFunction(date string) jinja.Value {
	return jinja.NewCallable("strftime_now", func(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
		day, err := time.Parse(time.DateOnly, cmp.Or(date, DefaultDate))
		if err != nil {
			return jinja.None(), fmt.Errorf("the date %.40q is not written as %s", date, DefaultDate)
		}
		if len(args) != 1 || !args[0].IsString() {
			return jinja.None(), errors.New("strftime_now takes a format")
		}
		return jinja.NewString(strftime.Format(args[0].AsString(), day)), nil
	})
}
