package task

import (
	"fmt"
	"slices"
	"strings"

	"kvlab/engine/experiment"
)

var accountFacts = []string{
	"order number", "customer number", "ticket number", "invoice number",
	"tracking number", "membership number", "voucher code", "door code",
}

// smallTalk pairs a customer's question with the agent's answer. %s is a product.
var smallTalk = [][2]string{
	{"Does the %s come in other colors?", "Yes, the %s comes in several colors, and you can change yours until it ships."},
	{"How should I clean the %s?", "Wipe the %s with a damp cloth and let it dry in the air."},
	{"Can I return the %s if I do not like it?", "You can return the %s within a month, as long as it is unused."},
	{"Is the %s in stock at the moment?", "The %s is in stock and usually leaves our store the next day."},
	{"Could you wrap the %s as a gift?", "We are glad to wrap the %s, and we can add a card at no cost."},
	{"Is there a warranty on the %s?", "The %s has a warranty that covers faults but not wear."},
	{"What is the %s made of?", "The %s is made mostly of recycled material from local suppliers."},
	{"Can the %s be sent abroad?", "We send the %s to most countries, though delivery takes longer."},
}

var products = strings.Fields("lamp kettle backpack blanket desk chair clock jacket mirror carpet teapot umbrella")

// conversation is a support chat in which the customer gives facts early and asks
// for them late. The history is prefill, and each question is a turn of its own.
func conversation(d *draw) Item {
	history := []experiment.Message{{Role: "system", Content: "You are a support agent. Answer briefly, from what the customer has told you."}}
	exchange := func(user, agent string) []experiment.Message {
		return []experiment.Message{{Role: "user", Content: user}, {Role: "assistant", Content: agent}}
	}
	var questions []experiment.Message
	var references [][]string
	facts := shuffled(d.Rand, accountFacts)[:d.Keys]
	values := make([]string, len(facts))
	for i, fact := range facts {
		values[i] = d.number()
		history = append(history, exchange(fmt.Sprintf("My %s is %s.", fact, values[i]), fmt.Sprintf("Your %s is %s.", fact, values[i]))...)
	}
	for _, i := range d.Perm(d.Keys)[:d.Queries] {
		questions = append(questions, experiment.Message{Role: "user", Content: "What is my " + facts[i] + "?"})
		references = append(references, values[i:i+1])
	}
	// Several topics share a message where the chat would pass the limit on messages.
	for topics := range slices.Chunk(make([]struct{}, d.fill), 1+d.fill/(experiment.MaxMessages/4)) {
		var user, agent []string
		for range topics {
			talk, product := pick(d.padding, smallTalk), pick(d.padding, products)
			user, agent = append(user, fmt.Sprintf(talk[0], product)), append(agent, fmt.Sprintf(talk[1], product))
		}
		history = append(history, exchange(strings.Join(user, " "), strings.Join(agent, " "))...)
	}
	it := Item{References: references, Scorer: "contains", Tags: map[string]string{TagQuestion: "seen"}}
	if !d.seen() {
		// A logged reply ends the first prompt, so eviction runs before any question.
		questions = append(exchange("I have one more thing to ask.", "Of course."), questions...)
		it.tag(TagQuestion, "hidden")
	}
	it.Input = experiment.Spec{Messages: history, Turns: questions, MaxTokens: d.Digits + 16}
	return it
}
