# A check of kvlab tune: onward's novelty is spoilt, from 2 to 8, and the search is not
# told the good value. The second policy has it, and runs only on the held-out items.
model: HuggingFaceTB/SmolLM2-135M-Instruct
tasks:
  - {kind: relay, seed: 300, items: 12, length: 160, hops: 4, question: seen, max_tokens: 32}
  - {kind: conversation, seed: 300, items: 12, length: 170, digits: 4, keys: 2, queries: 1, max_tokens: 12}
split: {tuning: 1}
budget: 40%
policies:
  - {name: onward, novelty: {from: 0, to: 8, start: 8}}
  - {name: onward, label: known good}
