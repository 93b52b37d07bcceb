# The first items of reasoning.yaml at 240 entries, about a third of a prompt and its reply.
# The control protects 32 recent entries, as 64 do not fit beside the longest prompts.
name: A third of the cache while a model thinks
model: HuggingFaceTB/SmolLM3-3B
weights: q8
tasks:
  - {kind: gsm8k, items: 56, max_tokens: 1024, template: {system: "Think briefly. /think", prefix: "<think>\nOkay,"}}
thinking_budget: 640
policies:
  - {name: lazy, budget: 214}
  - {name: h2o, budget: 240}
  - {name: random, pin: prompt, when: window, recent: 32, budget: 232, label: control}
compare:
  - [lazy 214, h2o 240]
  - [lazy 214, control 232]
  - [h2o 240, control 232]
recurrence: true
split: {tuning: 0.1, test: 0.9}
only: [test]
latency_items: 0
