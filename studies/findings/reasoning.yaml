# Does LazyEviction keep accuracy ahead of H2O, TOVA and RaaS, and does any score beat the control?
# The budgets aim at equal mean bytes: 400 entries, somewhat over half of a prompt and its reply.
# A policy that evicts every W steps holds W/2 entries over its budget on average, so it gets that many fewer.
# The prefix opens the thinking, which the model otherwise skips on easy items after so short a system message.
name: Eviction while a model thinks
model: HuggingFaceTB/SmolLM3-3B
weights: q8
tasks:
  - {kind: gsm8k, items: 107, max_tokens: 1024, template: {system: "Think briefly. /think", prefix: "<think>\nOkay,"}}
thinking_budget: 640
policies:
  - {name: lazy, budget: 356}
  - {name: h2o, budget: 400}
  - {name: tova, budget: 400}
  - {name: raas, budget: 400}
  - {name: rkv, budget: 336}
  - {name: triattention, budget: 336}
  - {name: random, pin: prompt, when: window, recent: 64, budget: 392, label: control}
compare:
  - [lazy 356, h2o 400]
  - [lazy 356, tova 400]
  - [lazy 356, raas 400]
  - [lazy 356, control 392]
  - [h2o 400, control 392]
  - [tova 400, control 392]
  - [raas 400, control 392]
  - [rkv 336, control 392]
  - [triattention 336, control 392]
recurrence: true
split: {tuning: 0.1, test: 0.9}
only: [test]
latency_items: 0
