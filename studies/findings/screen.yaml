# The arms and comparisons of reasoning.yaml, judged by KL on the few items that it leaves out.
name: A screen by KL, while a model thinks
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
only: [tuning]
shadow: true
latency_items: 0
