# Packages and installation. The Makefile includes this file, and provides GO and the target build.

VERSION ?= $(shell sed -n 's/^var Version = "\(.*\)"/\1/p' internal/base/version/version.go)
ARCHES ?= amd64 arm64
PREFIX ?= /usr/local
DIST ?= dist

.PHONY: dist install

dist: build
	GO="$(GO)" packaging/dist.sh "$(DIST)" "$(VERSION)" $(ARCHES)

# sudo often leaves Go off the PATH; the binary of an earlier "make build" is installed then.
install: $(if $(shell command -v $(GO)),build)
	packaging/stage.sh bin/stowage "$(PREFIX)" "$(DESTDIR)"
