GO ?= go
HISTORIES ?= 100000

.PHONY: build demo test test-mesos test-vm sim soak bench lint generate

# grpcnotrace leaves out gRPC's debug pages, whose templates keep the linker from dropping unused code.
build:
	CGO_ENABLED=0 $(GO) build -trimpath -tags grpcnotrace -o bin/stowage ./cmd/stowage

demo: build
	scripts/demo.sh bin/stowage

# The end-to-end tests mostly wait, so more of them run at once than there may be processors.
test:
	$(GO) test -race -parallel 4 -timeout 14m ./...

test-mesos:
	@test -n "$(MESOS_PREFIX)" || { echo "Set MESOS_PREFIX to a Mesos installation." >&2; exit 1; }
	MESOS_PREFIX=$(MESOS_PREFIX) $(GO) test -count=1 -parallel 4 -timeout 30m ./e2e

# RUN picks tests by name. Without MESOS_PREFIX, those that need Mesos skip.
test-vm:
	STOWAGE_VM=$(or $(STOWAGE_VM),1) MESOS_PREFIX=$(MESOS_PREFIX) $(GO) test -count=1 -v -timeout 3h -run '$(value RUN)' ./e2e/vm

sim:
	$(GO) test -count=1 -timeout 2h -v -run '^TestHistories$$' ./internal/testkit/sim -histories $(HISTORIES)

soak:
	$(GO) test -count=1 -timeout 1h -v -run 'UnderLoad|PowerCuts|KillsOfTheKeeper' ./e2e -kills 200 -restarts 100 -cuts 100

bench:
	$(GO) test -p 1 -timeout 1h -run '^$$' -bench . ./...

lint:
	$(GO) vet ./...
	golangci-lint run

generate:
	$(GO) tool protogen $(shell find . -name '*.proto' | cut -c3- | sort)

include packaging/packaging.mk
