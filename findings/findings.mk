.PHONY: findings

findings: need-go ## Write docs/findings.md from its scores (findings-NAME first runs that study again)
	go run ./findings

# These are fed the replies of the study screen.
findings-screen-16 findings-screen-30: bin/findings/screen.out/outputs.jsonl

bin/findings/screen.out/outputs.jsonl:
	$(MAKE) findings-screen

findings-%: studies/findings/%.yaml build
	$(KVLAB) study $< --out bin/findings/$*.out $(ARGS)
	cp bin/findings/$*.out/results.csv findings/scores/$*.csv
	go run ./findings
