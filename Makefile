GO ?= go

.PHONY: build test generate

build:
	CGO_ENABLED=0 $(GO) build -trimpath -o bin/stowage ./cmd/stowage

test:
	$(GO) test -race ./...

generate:
	$(GO) tool protogen $(shell find . -name '*.proto' | cut -c3- | sort)

-include packaging/packaging.mk
