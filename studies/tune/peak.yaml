# The search for the two constants of peak, on the openings of three tuning replies.
model: HuggingFaceTB/SmolLM3-3B
weights: q8
tasks:
  - {kind: gsm8k, items: 135, max_tokens: 448, template: {system: "Think briefly. /think", prefix: "<think>\nOkay,"}}
split: {tuning: 0.1, test: 0.9}
budget: 160
policy:
  name: peak
  score: peak * value_norm / mean(value_norm) * (1 - key_cos) ^ novelty
  state: {peak: "max(decay * peak, age > 8 ? attn : 0)"}
  params: {decay: {choices: [0.995, 0.999]}, novelty: {choices: [2, 4]}}
  allocation: model
  when: window
  sinks: 1
  recent: 32
  cache: q8
tune: {items: 3}
