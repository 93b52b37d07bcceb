# The arms and comparisons of reasoning.yaml, judged by KL on the few items that it leaves out.
name: A screen by KL, while a model thinks
model: HuggingFaceTB/SmolLM3-3B
weights: q8
tasks:
  - {kind: gsm8k, items: 135, max_tokens: 1024, template: {system: "Think briefly. /think", prefix: "<think>\nOkay,"}}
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
shadow: true
split: {tuning: 0.1, test: 0.9}
only: [tuning]
latency_items: 0
