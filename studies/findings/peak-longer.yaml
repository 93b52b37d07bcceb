# How much of the lead of peak is left with twice the room to finish a reply?
# This question was put after peak.yaml had run, on the same items.
name: A policy of our own, with longer replies
model: HuggingFaceTB/SmolLM3-3B
weights: q8
tasks:
  - {kind: gsm8k, items: 107, max_tokens: 2048, template: {system: "Think briefly. /think", prefix: "<think>\nOkay,"}}
thinking_budget: 640
policies:
  - {name: peak, cache: q8, budget: 160, label: peak}
  - {name: h2o, cache: q8, budget: 175, label: h2o-q8}
compare:
  - [peak 160, h2o-q8 175]
split: {tuning: 0.1, test: 0.9}
only: [test]
latency_items: 0
