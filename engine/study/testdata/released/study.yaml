model: ../../testdata/reference/llama
tasks: [{file: items.jsonl, raw: true, scorer: agreement_text}]
policies: [h2o]
budgets: [64, 4]
max_tokens: 4
noise: none
limits: {risk: 0.4}
improve_by: 0.01
latency_items: 0
