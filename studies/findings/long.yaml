# Two questions on one prefill of each long prompt.
# Does evicting one token later help? deferkv and snapkv-seen have both read the question.
# Can a score do without the question? The other arms evict before it. kvzip has one budget,
# as each takes another prefill, and expected has the options of kvpress's leaderboard.
name: Long prompts, with the question seen and hidden
model: HuggingFaceTB/SmolLM3-3B
weights: q8
tasks:
  - {kind: needle_multikey, seed: 11, items: 30, length: 2000, max_tokens: 10}
  - {kind: tracking, seed: 11, items: 30, length: 2000, hops: 4, max_tokens: 24}
template: {enable_thinking: false}
policies:
  - {name: snapkv, when: question, budgets: [128, 64], label: snapkv-seen}
  - {name: deferkv, budgets: [128, 64]}
  - {name: snapkv, budget: 30%}
  - {name: expected, allocation: adaptive, epsilon: 0.01, budget: 30%, label: expected}
  - {name: kvzip, budget: 30%}
compare:
  - [deferkv, snapkv-seen]
  - [expected, snapkv]
  - [kvzip, snapkv]
split: {test: 1}
latency_items: 0
