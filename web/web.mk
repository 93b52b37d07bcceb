# The notebook page: the Go program compiled to WebAssembly, its loader, and ECharts.

ECHARTS_VERSION := 5.6.0
ECHARTS_SHA256  := bf4a223524e40b77c304bec67e1222cf551f14880cf42c69dc046558e11c07b1
ECHARTS         := .tools/echarts-$(ECHARTS_VERSION)
AXE_VERSION     := 4.14.1

.PHONY: web axe recording screenshot bench-page fuzz-notebook
web: $(ECHARTS)/package/LICENSE ## Build the notebook page into web/dist
	GOOS=js GOARCH=wasm CGO_ENABLED=0 go build -trimpath -buildvcs=false -ldflags='-s -w' -o .tools/kvlab.wasm ./wasm
	go run ./web/internal/pack -wasm .tools/kvlab.wasm -goroot "$$(go env GOROOT)" \
		-echarts $(ECHARTS)/package -sha256 $(ECHARTS_SHA256) -out web/dist

$(ECHARTS)/package/LICENSE:
	@command -v npm >/dev/null || { echo "npm is missing: the page takes ECharts from it. Install Node.js, or use a release archive." >&2; exit 1; }
	mkdir -p $(ECHARTS)
	cd $(ECHARTS) && npm pack --silent echarts@$(ECHARTS_VERSION) && tar -xzf echarts-$(ECHARTS_VERSION).tgz \
		package/dist/echarts.min.js package/NOTICE package/licenses package/LICENSE

test: axe

axe: .tools/axe.min.js

.tools/axe.min.js:
	mkdir -p .tools
	cd .tools && npm pack --silent axe-core@$(AXE_VERSION) && tar -xzf axe-core-$(AXE_VERSION).tgz --strip-components 1 package/axe.min.js

NOTEBOOK ?= tour
recording: build ## Record a shipped notebook again, on the model that it names (NOTEBOOK=tour)
	$(KVLAB) export notebooks/$(NOTEBOOK).md --device cpu --bundle -o web/static/$(NOTEBOOK).zip

screenshot: web ## Take docs/screenshot.png again, on the default model
	go run ./web/internal/screenshot docs/screenshot.png

bench-page: web ## Time scrubbing and opening large recordings, in Chromium
	go test ./web -run FirstLoad -v -bench . -benchtime 3x -timeout 30m

fuzz-notebook: ## Fuzz the notebook's parser and writer for five minutes
	go test ./notebooks -run '^$$' -fuzz FuzzParse -fuzztime 5m -fuzzminimizetime 1s
