.PHONY: soak bench-server bench-serving

soak: need-go ## Run 100 clients for two minutes, and kill the server 50 times
	go test ./server -v -run 'ManyClients|KillLoses' -full

bench-server: need-go ## Measure recordings, refusals, and what the server adds to a run
	go test ./server -run '^$$' -bench . -skip 'SixteenClients|Audit' -benchtime 10x

bench-serving: need-go ## Measure what 16 clients gain, and what an audit costs
	go test ./server -run '^$$' -bench 'SixteenClients|Audit' -benchtime 5x
