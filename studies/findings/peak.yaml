# The one test of a policy of our own, on the items of reasoning.yaml. Its design saw only
# the tuning items, on which h2o had the least KL of the published policies.
# Fixed beforehand: it ships if it is ahead of h2o-q8, which has the same cache type and
# pages, by a paired test of the scores at 0.05. The other comparisons are its aim: the
# accuracy of h2o in half the bytes, and that of q4 in fewer.
name: A policy of our own, while a model thinks
model: HuggingFaceTB/SmolLM3-3B
weights: q8
tasks:
  - {kind: gsm8k, items: 107, max_tokens: 1024, template: {system: "Think briefly. /think", prefix: "<think>\nOkay,"}}
thinking_budget: 640
policies:
  - name: peak
    label: peak
    score: peak * value_norm / mean(value_norm) * (1 - key_cos) ^ 2
    state: {peak: "max(0.995 * peak, age > 8 ? attn : 0)"}
    allocation: model
    when: window
    sinks: 1
    recent: 32
    cache: q8
    budget: 160
  - {name: h2o, cache: q8, budget: 175, label: h2o-q8}
  - {name: full, cache: q4, label: q4}
  - {name: h2o, budget: 400}
compare:
  - [peak 160, h2o-q8 175]
  - [peak 160, h2o 400]
  - [peak 160, q4]
split: {tuning: 0.1, test: 0.9}
only: [test]
latency_items: 0
