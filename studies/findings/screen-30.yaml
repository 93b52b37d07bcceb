# The arms of reasoning-30.yaml and peak.yaml, judged by KL on the replies that screen.yaml generated.
# peak is left out, as its design saw some of these items.
name: The screen by KL, at smaller budgets
model: HuggingFaceTB/SmolLM3-3B
weights: q8
tasks:
  - {kind: gsm8k, items: 135, max_tokens: 1024, template: {system: "Think briefly. /think", prefix: "<think>\nOkay,"}}
replies: ../../bin/findings/screen.out/outputs.jsonl
policies:
  - {name: lazy, budget: 214}
  - {name: h2o, budget: 240}
  - {name: random, pin: prompt, when: window, recent: 32, budget: 232, label: control}
  - {name: h2o, cache: q8, budget: 175, label: h2o-q8}
  - {name: full, cache: q4, label: q4}
shadow: true
split: {tuning: 0.1, test: 0.9}
only: [tuning]
latency_items: 0
