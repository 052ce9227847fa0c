version: "2"
linters:
  default: standard
  enable: [bodyclose, depguard, errorlint, gocritic, misspell, nilerr, nolintlint, revive, unconvert, usestdlibvars, wastedassign]
  settings:
    depguard:
      # The floors of docs/architecture.md. Each floor's rule denies the floors above it.
      rules:
        floor-2:
          files: ["!$test", "${base-path}/internal/standalone/**", "${base-path}/internal/testkit/**"]
          deny:
            - &cmd {pkg: github.com/stowage/stowage/cmd, desc: it is on floor 1}
        floor-3:
          files: ["!$test", "${base-path}/internal/client/**", "${base-path}/internal/scheduler/**", "${base-path}/internal/serve/**"]
          deny:
            - *cmd
            - &standalone {pkg: github.com/stowage/stowage/internal/standalone, desc: it is on floor 2}
            - &testkit {pkg: github.com/stowage/stowage/internal/testkit, desc: it is on floor 2}
        floor-4:
          files: ["!$test", "${base-path}/internal/storage/**"]
          deny:
            - *cmd
            - *standalone
            - *testkit
            - &client {pkg: github.com/stowage/stowage/internal/client, desc: it is on floor 3}
            - &scheduler {pkg: github.com/stowage/stowage/internal/scheduler, desc: it is on floor 3}
            - &serve {pkg: github.com/stowage/stowage/internal/serve, desc: it is on floor 3}
        floor-5:
          files: ["!$test", "${base-path}/internal/api/**", "${base-path}/internal/spec/**", "${base-path}/internal/framework/**"]
          deny:
            - *cmd
            - *standalone
            - *testkit
            - *client
            - *scheduler
            - *serve
            - &storage {pkg: github.com/stowage/stowage/internal/storage, desc: it is on floor 4}
        floor-6:
          files: ["!$test", "${base-path}/provider/**", "${base-path}/operations/**", "${base-path}/volume/**"]
          deny:
            - *cmd
            - *standalone
            - *testkit
            - *client
            - *scheduler
            - *serve
            - *storage
            - &api {pkg: github.com/stowage/stowage/internal/api, desc: it is on floor 5}
            - &spec {pkg: github.com/stowage/stowage/internal/spec, desc: it is on floor 5}
            - &framework {pkg: github.com/stowage/stowage/internal/framework, desc: it is on floor 5}
        floor-7:
          files: ["!$test", "${base-path}/internal/core/**"]
          deny:
            - *cmd
            - *standalone
            - *testkit
            - *client
            - *scheduler
            - *serve
            - *storage
            - *api
            - *spec
            - *framework
            - &provider {pkg: github.com/stowage/stowage/provider, desc: it is on floor 6}
            - &operations {pkg: github.com/stowage/stowage/operations, desc: it is on floor 6}
            - &volume {pkg: github.com/stowage/stowage/volume, desc: it is on floor 6}
        floor-8:
          files: ["!$test", "${base-path}/mesos/**", "${base-path}/csiclient/**", "${base-path}/profiles/**", "${base-path}/checkpoint/**"]
          deny:
            - *cmd
            - *standalone
            - *testkit
            - *client
            - *scheduler
            - *serve
            - *storage
            - *api
            - *spec
            - *framework
            - *provider
            - *operations
            - *volume
            - &core {pkg: github.com/stowage/stowage/internal/core, desc: it is on floor 7}
        floor-9:
          files: ["!$test", "${base-path}/internal/base/**"]
          deny:
            - *cmd
            - *standalone
            - *testkit
            - *client
            - *scheduler
            - *serve
            - *storage
            - *api
            - *spec
            - *framework
            - *provider
            - *operations
            - *volume
            - *core
            - &mesos {pkg: github.com/stowage/stowage/mesos, desc: it is on floor 8}
            - &csiclient {pkg: github.com/stowage/stowage/csiclient, desc: it is on floor 8}
            - &profiles {pkg: github.com/stowage/stowage/profiles, desc: it is on floor 8}
            - &checkpoint {pkg: github.com/stowage/stowage/checkpoint, desc: it is on floor 8}
        # A module that embeds a provider gets neither a command line nor tokens with it.
        library:
          files:
            - "!$test"
            - "${base-path}/provider/**"
            - "${base-path}/operations/**"
            - "${base-path}/volume/**"
            - "${base-path}/internal/core/**"
            - "${base-path}/mesos/**"
            - "${base-path}/csiclient/**"
            - "${base-path}/profiles/**"
            - "${base-path}/checkpoint/**"
          deny:
            - {pkg: github.com/spf13/cobra, desc: floor 6 and what it stands on have no command line}
            - {pkg: github.com/golang-jwt/jwt, desc: floor 6 and what it stands on are given a transport}
            - {pkg: github.com/stowage/stowage/internal/base/access, desc: it brings in cobra and JWT}
  exclusions:
    presets: [common-false-positives, std-error-handling]
    rules:
      # Under internal/, a name that explains itself needs no comment.
      - path: (^|/)internal/
        linters: [revive]
        text: "^exported: "
formatters:
  enable: [gofmt]
