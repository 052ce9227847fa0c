version: "2"
linters:
  default: standard
  enable: [bodyclose, errorlint, gocritic, misspell, nilerr, nolintlint, revive, unconvert, usestdlibvars, wastedassign]
  exclusions:
    presets: [common-false-positives, std-error-handling]
    rules:
      # Under internal/, a name that explains itself needs no comment.
      - path: (^|/)internal/
        linters: [revive]
        text: "^exported: "
formatters:
  enable: [gofmt]
