PLUGINS := memory rabbit kafka nats redis
EXE     := $(shell go env GOEXE)
TOOLS   := $(CURDIR)/bin/tools
BROKERS := go run ./internal/testbroker/cmd/brokers
GENERATORS := $(addprefix $(TOOLS)/,buf protoc-gen-go protoc-gen-go-grpc)
INTEROP_JAR := interop/target/interop.jar

.PHONY: help build run test test-rabbit test-kafka test-kafka-slow test-logins tools lint generate brokers-up brokers-down interop interop-jar mutants soak chaos bench dist clean

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-16s %s\n", $$1, $$2 }' Makefile

build: ## Build the command and the plugins into bin/
	go build -o bin/ ./cmd/streamhost $(foreach p,$(PLUGINS),./plugins/$(p)/cmd/streamhost-$(p))

run: ## Run the orders example on the memory plugin (needs only Go)
	go build -o bin/ ./plugins/memory/cmd/streamhost-memory ./examples/orders
	bin/orders$(EXE) -c examples/orders/application.yml

test: ## Run every test with the race detector, on real brokers
	@if command -v mvn >/dev/null; then $(MAKE) --no-print-directory interop-jar; fi
	@if command -v python3 >/dev/null; then $(MAKE) --silent -C examples/binder-python setup; fi
	@STREAMHOST_CONFORMANCE=quick $(BROKERS) run scripts/each-module go test -race -count=1 -timeout 12m ./...

test-rabbit: ## Test the RabbitMQ binder on a release from conda-forge: VERSION=3.13.7
	@STREAMHOST_TEST_RABBIT= STREAMHOST_RABBITMQ_VERSION=$(VERSION) $(BROKERS) run go test -count=1 -timeout 20m $(TESTFLAGS) ./plugins/rabbit/...

test-kafka: ## Test the Kafka binder on a release from Maven Central: VERSION=3.9.2
	@STREAMHOST_TEST_KAFKA= STREAMHOST_KAFKA_VERSION=$(VERSION) $(BROKERS) run go test -count=1 -timeout 20m $(TESTFLAGS) ./plugins/kafka/...

test-kafka-slow: ## Test the Kafka binder through restarts, elections and expiring offsets, which takes minutes
	@$(BROKERS) run go test -count=1 -timeout 30m -run 'TestFaults|TestKilledLeader|TestUncleanLeaderElection|TestRemovalsOutlast' $(TESTFLAGS) ./plugins/kafka -slow

test-logins: ## Hold each login through three lives of its tokens, tickets or certificates, which takes minutes
	@$(BROKERS) run go test -count=1 -timeout 15m -run TestLogins $(TESTFLAGS) ./internal/logins -life 40s

tools: $(TOOLS)/golangci-lint $(TOOLS)/apidiff $(GENERATORS)

lint: tools ## Check style, imports, module files, the released API and generated code
	@PATH="$(TOOLS):$$PATH" scripts/lint
	@$(MAKE) --silent -C examples/binder-python lint

generate: $(GENERATORS) ## Regenerate the protocol code and all other generated files
	cd sdk/proto && PATH="$(TOOLS):$$PATH" buf generate
	STREAMHOST_UPDATE=1 go test -count=1 ./schema ./plugins/... ./conformance/... -run 'Manual|Current|OptionTables|SpecificationPage'

brokers-up: ## Start RabbitMQ, Kafka and PostgreSQL on loopback, and write .brokers/env
	@$(BROKERS) up .brokers

brokers-down: ## Stop them and delete their data
	@$(BROKERS) down .brokers

interop: interop-jar ## Test against a real Spring Cloud Stream application
	@$(BROKERS) run go -C interop test -count=1 ./...

interop-jar: $(INTEROP_JAR) ## Build that application (needs Java 17 and Maven)

mutants: ## Show that the conformance suite catches broken binders
	STREAMHOST_MUTANTS=1 go test ./conformance/... -count=1 -timeout 30m -run 'TestMutants|TestReferencePasses' -v

soak: ## Run the conformance suite with outages on every binder: N=20 DEPTH=default LANES=1
	@$(MAKE) --silent -C examples/binder-python setup
	@$(BROKERS) run scripts/soak $(or $(N),20) $(or $(DEPTH),default) $(or $(BINDERS),$(addprefix plugins/,$(PLUGINS)) examples/binder-python)

chaos: ## Run applications through faults on private brokers, and check that nothing is lost
	go -C chaos run . $(CHAOSFLAGS)

bench: ## Run the benchmarks into bench/out/results.json and bench/README.md: BENCHFLAGS=-help
	@$(BROKERS) run go -C bench run . $(BENCHFLAGS)

dist: ## Build the release archives into dist/
	@scripts/dist $(PLUGINS)

clean: ## Delete what was built
	rm -rf bin dist interop/target

$(INTEROP_JAR): interop/pom.xml $(shell find interop/src -type f)
	mvn --batch-mode --quiet --file interop/pom.xml package
	@touch $@

$(TOOLS)/apidiff: tools/apidiff/main.go

# tools/go.mod names each tool's package; its last element is the program.
$(TOOLS)/%: tools/go.mod tools/go.sum
	go -C tools build -o $@ $$(go -C tools list tool | grep '/$*$$')
	@touch $@
