# The arms of screen.yaml with the checkpoint's own 16-bit weights, on the replies that it generated.
name: The screen by KL, in 16 bits
model: HuggingFaceTB/SmolLM3-3B
tasks:
  - {kind: gsm8k, items: 135, max_tokens: 1024, template: {system: "Think briefly. /think", prefix: "<think>\nOkay,"}}
replies: ../../bin/findings/screen.out/outputs.jsonl
policies:
  - {name: lazy, budget: 356}
  - {name: h2o, budget: 400}
  - {name: tova, budget: 400}
  - {name: raas, budget: 400}
  - {name: rkv, budget: 336}
  - {name: triattention, budget: 336}
  - {name: random, pin: prompt, when: window, recent: 64, budget: 392, label: control}
shadow: true
split: {tuning: 0.1, test: 0.9}
only: [tuning]
latency_items: 0
