version: "2"
linters:
  default: standard
  enable:
  - bodyclose
  - copyloopvar
  - depguard
  - errorlint
  - forbidigo
  - gocritic
  - misspell
  - nilerr
  - noctx
  - nolintlint
  - unconvert
  - unparam
  - usestdlibvars
  - usetesting
  settings:
    # The direction of imports, which docs/architecture.md explains. A test may import more, to set its scene.
    depguard:
      rules:
        core:
          files: ["**/internal/core/**", "!$test"]
          list-mode: lax
          allow: [copse.dev/copse/internal/core, copse.dev/copse/pkg/apis, k8s.io/client-go/kubernetes/scheme]
          deny:
          - {pkg: copse.dev/copse, desc: core imports only core and the API types}
          - {pkg: k8s.io/client-go, desc: core has no client}
        cluster:
          files: ["**/internal/cluster/**", "!$test"]
          list-mode: lax
          allow: [copse.dev/copse/internal/cluster, copse.dev/copse/internal/core]
          deny:
          - {pkg: copse.dev/copse/internal, desc: cluster imports only cluster and core}
        engines:
          files: ["**/internal/engine/**", "!**/internal/engine/quota/**", "!$test"]
          list-mode: lax
          allow: [copse.dev/copse/internal/cluster, copse.dev/copse/internal/core]
          deny:
          - {pkg: copse.dev/copse/internal, desc: an engine imports only cluster and core; declare an interface for the server to fill}
        quota:
          files: ["**/internal/engine/quota/**", "!$test"]
          list-mode: lax
          allow: [copse.dev/copse/internal/cluster, copse.dev/copse/internal/core, copse.dev/copse/internal/engine/quota]
          deny:
          - {pkg: copse.dev/copse/internal, desc: an engine imports only cluster and core; declare an interface for the server to fill}
        server:
          files: ["**/internal/server/**", "!$test"]
          deny:
          - {pkg: copse.dev/copse/internal/plugin, desc: the server does not import the plugin}
        plugin:
          files: ["**/internal/plugin/**", "**/pkg/lifecycle/**", "!$test"]
          list-mode: lax
          allow: [copse.dev/copse/internal/plugin, copse.dev/copse/internal/core, copse.dev/copse/internal/cluster/client, copse.dev/copse/internal/cluster/access, copse.dev/copse/internal/cluster/teardown]
          deny:
          - {pkg: copse.dev/copse/internal, desc: "the plugin imports only core, cluster/client, cluster/access and cluster/teardown"}
        api:
          files: ["**/pkg/registry/**", "**/pkg/apis/**", "!$test"]
          list-mode: lax
          allow: [copse.dev/copse/internal/cluster, copse.dev/copse/internal/core]
          deny:
          - {pkg: copse.dev/copse/internal, desc: only the server imports engines}
        etcd:
          files: ["**/cmd/**", "**/internal/**", "**/pkg/**", "!**/internal/server/etcd/**", "!**/internal/engine/quota/ledger/**", "!$test"]
          deny:
          - {pkg: go.etcd.io, desc: only server/etcd and the ledger talk to etcd}
    forbidigo:
      forbid:
      - {pattern: '^(time\.(Now|Since|Until|Sleep|After|AfterFunc|NewTimer)|metav1\.Now)$', msg: "core has no clock; take the time as an argument"}
    gocritic:
      enabled-checks: [initClause]
    errcheck:
      exclude-functions: ["(*os.File).Close"]
  exclusions:
    rules:
    - {linters: [forbidigo], path-except: internal/core/}
    - {linters: [forbidigo], path: _test\.go}
    # An error may begin with the product's name, which keeps its capital.
    - {linters: [staticcheck], text: ST1005, source: '\("Copse\b'}
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [copse.dev/copse]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
