# Does LazyEviction keep accuracy ahead of H2O, TOVA and RaaS, and does any score beat the control?
# The budgets aim at equal mean bytes: 400 entries, half of a prompt and its reply, or 240 for 30%.
# A policy that evicts every W steps holds W/2 entries over its budget on average, so it gets that many fewer.
# At 30% the control protects 32 recent entries, as 64 do not fit beside the longest prompts.
name: Eviction while a model thinks
model: HuggingFaceTB/SmolLM3-3B
weights: q8
tasks:
  - {kind: gsm8k, items: 112, max_tokens: 1024, template: {system: "Think briefly. /think"}}
thinking_budget: 640
policies:
  - {name: lazy, budgets: [356, 214]}
  - {name: h2o, budgets: [400, 240]}
  - {name: tova, budget: 400}
  - {name: raas, budget: 400}
  - {name: rkv, budget: 336}
  - {name: triattention, budget: 336}
  - {name: random, pin: prompt, when: window, recent: 64, budget: 392, label: control}
  - {name: random, pin: prompt, when: window, recent: 32, budget: 232, label: short-control}
compare:
  - [lazy 356, h2o 400]
  - [lazy 356, tova 400]
  - [lazy 356, raas 400]
  - [lazy 214, h2o 240]
  - [lazy 356, control 392]
  - [h2o 400, control 392]
  - [tova 400, control 392]
  - [raas 400, control 392]
  - [rkv 336, control 392]
  - [triattention 336, control 392]
  - [lazy 214, short-control 232]
  - [h2o 240, short-control 232]
recurrence: true
split: {tuning: 0.1, test: 0.9}
only: [test]
latency_items: 0
