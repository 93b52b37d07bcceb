# A log-likelihood task for lm-evaluation-harness. Run it from the clone's root.
task: recall_choice
dataset_path: json
dataset_kwargs:
  data_files: {test: examples/harness/questions.jsonl}
test_split: test
output_type: multiple_choice
doc_to_text: "{{note}} {{question}}"
doc_to_choice: choices
doc_to_target: label
metric_list:
  - {metric: acc, aggregation: mean, higher_is_better: true}
