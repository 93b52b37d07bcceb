# LazyEviction's own example (arXiv 2506.15969), for a GPU. It has NOT BEEN RUN with kvlab,
# and neither has its model. Save test.jsonl of the data set HuggingFaceH4/MATH-500 beside
# this file, as math500.jsonl, then:
#
#   kvlab study studies/findings/math500.yaml --device cuda
#
# The authors' plot gives these accuracies, to about 0.2 either way. They do not say which
# kept share the budget of 1,492 is.
#
#   Kept  Full  H2O   TOVA  RaaS  LazyEviction
#   50%   86.0  80.4  74.8  82.4  85.4
#   30%   86.0  55.8  49.6  61.6  78.8
#
# This study departs from their code in these ways:
# - Each of their 28 query heads selects from its own copy of K and V. Here each of the 4 KV
#   heads selects, by its group's mean attention, so the same budget is a seventh of the bytes.
# - Their step counters are in the model's float type, which rounds steps above 2,048. These are exact.
# - They convert the weights to f16. These stay bf16, with an f16 cache.
# - They write ChatML markers by hand, with a system message. This has the model's own
#   template, with the same instruction and no system message.
# - They leave ties in the score open. Here the newer entry stays.
# - They grade the whole output with their own code. Here boxed reads the text after the
#   thinking block, so a reply cut off inside it scores 0.
# - Their example runs only the full cache and LazyEviction. The baselines here are kvlab's.
name: LazyEviction on MATH-500
model: deepseek-ai/DeepSeek-R1-Distill-Qwen-7B
tasks:
  - kind: math
    file: math500.jsonl
    template: {question: "Please reason step by step, and put your final answer within \\boxed{}.\n{{problem}}"}
    max_tokens: 8192
policies:
  - {name: lazy, window: 175, threshold: 0.0001, score: code, label: lazy}
  - h2o
  - tova
  - {name: raas, threshold: 0.0001, label: raas}
  - streaming
  - random
budgets: [1492]
compare: [[lazy, h2o], [lazy, tova], [lazy, raas]]
latency_items: 0
