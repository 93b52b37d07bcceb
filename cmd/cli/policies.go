package cli

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"kvlab/engine/experiment"
	"kvlab/engine/policy"
)

func init() { subcommands = append(subcommands, newPoliciesCommand) }

func newPoliciesCommand() *cobra.Command {
	var asJSON, asMarkdown bool
	cmd := &cobra.Command{
		Use:     "policies [NAME]",
		Short:   "List the policies, or show one policy's card",
		Long:    "A card gives a policy's idea, its paper, its options, where kvlab departs from the paper, and where it fails.",
		Example: "  kvlab policies\n  kvlab policies lazy",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			cards := policy.Cards()
			if len(args) == 1 {
				def, err := policy.Lookup(strings.ToLower(args[0]))
				if err != nil {
					return err
				}
				cards = []experiment.Card{def.Card}
			}
			var text string
			switch {
			case asJSON:
				return printJSON(cmd.OutOrStdout(), cards)
			case asMarkdown:
				text = cardsMarkdown(cards)
			case len(args) == 1:
				text = cardText(cards[0])
			default:
				text = cardList(cards)
			}
			_, err := io.WriteString(cmd.OutOrStdout(), text)
			return err
		},
	}
	for _, card := range policy.Cards() {
		cmd.ValidArgs = append(cmd.ValidArgs, card.Name)
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a list of cards as JSON")
	cmd.Flags().BoolVar(&asMarkdown, "markdown", false, "print the cards as Markdown")
	return cmd
}

func cardList(cards []experiment.Card) string {
	rows := [][]string{{"NAME", "WHEN", "IDEA"}}
	for _, c := range cards {
		idea, _, _ := strings.Cut(c.Idea, ". ")
		rows = append(rows, []string{c.Name, c.When, strings.TrimSuffix(idea, ".")})
	}
	return columns(rows) + "\nSee one card with: kvlab policies NAME\n"
}

func columns(rows [][]string) string {
	var b strings.Builder
	w := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		_, _ = fmt.Fprintln(w, strings.Join(row, "\t"))
	}
	_ = w.Flush() // a Builder cannot fail
	return b.String()
}

// cardFacts returns a card's headed paragraphs.
func cardFacts(c experiment.Card, format string) string {
	var b strings.Builder
	for _, fact := range [][2]string{{"Paper", c.Paper}, {"When", c.When}, {"Where kvlab departs", c.Departs}, {"Where it fails", c.Fails}} {
		if fact[1] != "" {
			fmt.Fprintf(&b, format, fact[0], fact[1])
		}
	}
	return b.String()
}

func optionRow(o experiment.Option) []string {
	help := o.Help
	if len(o.Choices) > 0 {
		help += " One of: " + strings.Join(o.Choices, ", ") + "."
	}
	return []string{o.Name, o.Default, help}
}

func cardText(c experiment.Card) string {
	rows := [][]string{{"OPTION", "DEFAULT", "MEANING (B is the budget)"}}
	for _, o := range c.Options {
		rows = append(rows, optionRow(o))
	}
	return c.Name + ": " + c.Idea + "\n\n" + cardFacts(c, "%s: %s\n\n") + columns(rows)
}

func cardsMarkdown(cards []experiment.Card) string {
	var b strings.Builder
	b.WriteString("# Policy cards\n\nTo choose a policy, or to see where kvlab departs from its paper. `kvlab policies lazy` prints one card, and `kvlab policies --markdown` writes this page. B is the budget. The options that all policies share are in [Policies](policies.md).\n")
	for _, c := range cards {
		fmt.Fprintf(&b, "\n## %s\n\n%s\n\n%s", c.Name, c.Idea, cardFacts(c, "- **%s:** %s\n"))
		header := "\n| Option | Default | Meaning |\n|---|---|---|\n"
		for _, o := range c.Options {
			row := optionRow(o)
			if !o.Common {
				fmt.Fprintf(&b, "%s| `%s` | %s | %s |\n", header, row[0], row[1], row[2])
				header = ""
			}
		}
	}
	return b.String()
}
