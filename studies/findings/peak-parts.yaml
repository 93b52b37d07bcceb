# Is the lead of peak in its score, or in its other options? h2o-like has those options, and the score of h2o.
# This question was put after peak.yaml had run, on the same items.
name: The score of peak, apart from its other options
model: HuggingFaceTB/SmolLM3-3B
weights: q8
tasks:
  - {kind: gsm8k, items: 107, max_tokens: 1024, template: {system: "Think briefly. /think", prefix: "<think>\nOkay,"}}
thinking_budget: 640
policies:
  - {name: peak, cache: q8, budget: 160, label: peak}
  - {name: h2o, label: h2o-like, allocation: model, when: window, sinks: 1, recent: 32, cache: q8, budget: 160}
compare:
  - [peak 160, h2o-like 160]
split: {tuning: 0.1, test: 0.9}
only: [test]
latency_items: 0
