# A generation task for lm-evaluation-harness. Run it from the clone's root.
task: recall_text
dataset_path: json
dataset_kwargs:
  data_files: {test: examples/harness/questions.jsonl}
test_split: test
output_type: generate_until
doc_to_text: "{{note}} {{question}}"
doc_to_target: " {{answer}}"
generation_kwargs: {until: [".", ","], max_gen_toks: 8, do_sample: false}
metric_list:
  - {metric: exact_match, aggregation: mean, higher_is_better: true}
