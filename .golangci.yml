version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - forbidigo
    - misspell
    - nilnesserr
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    # Which way imports run.
    depguard:
      rules:
        # Every folder may import messages, so it imports none.
        messages:
          list-mode: lax
          files: ["${config-path}/messages/**", "!$test"]
          deny:
            - pkg: github.com/troupemq/troupe/storage
            - pkg: github.com/troupemq/troupe/actors
            - pkg: github.com/troupemq/troupe/remote
            - pkg: github.com/troupemq/troupe/cluster
            - pkg: github.com/troupemq/troupe/cmd
        # Storage has no actors and no network.
        storage:
          list-mode: lax
          files: ["${config-path}/storage/**", "!$test"]
          deny:
            - pkg: github.com/troupemq/troupe/actors
            - pkg: github.com/troupemq/troupe/remote
            - pkg: github.com/troupemq/troupe/cluster
            - pkg: github.com/troupemq/troupe/cmd
            - pkg: github.com/asynkron/protoactor-go
        # Gateways only translate, and reach the actors by their PIDs.
        remote:
          list-mode: lax
          files: ["${config-path}/remote/**", "!$test"]
          deny:
            - pkg: github.com/troupemq/troupe/storage
            - pkg: github.com/troupemq/troupe/actors
            - pkg: github.com/troupemq/troupe/cluster
            - pkg: github.com/troupemq/troupe/cmd
        # What the gateways share lies beneath each of them.
        edge:
          list-mode: lax
          files: ["${config-path}/remote/internal/**", "!$test"]
          deny:
            - pkg: github.com/troupemq/troupe/remote/link
        # The server's actors are handed their network.
        actors:
          list-mode: lax
          files: ["${config-path}/actors/**", "!${config-path}/actors/client/**", "!$test"]
          deny:
            - pkg: github.com/troupemq/troupe/remote
            - pkg: github.com/troupemq/troupe/cluster
            - pkg: github.com/troupemq/troupe/cmd
            - pkg: github.com/troupemq/troupe/actors/client
        # Actors share messages and plain packages. Only the broker, which spawns them, imports them.
        siblings:
          list-mode: lax
          files: ["${config-path}/actors/internal/**", "!${config-path}/actors/internal/broker/**", "!$test"]
          deny:
            - pkg: github.com/troupemq/troupe/actors/internal/admin
            - pkg: github.com/troupemq/troupe/actors/internal/assigner
            - pkg: github.com/troupemq/troupe/actors/internal/broker
            - pkg: github.com/troupemq/troupe/actors/internal/clusteradmin
            - pkg: github.com/troupemq/troupe/actors/internal/group$
            - pkg: github.com/troupemq/troupe/actors/internal/lookup
            - pkg: github.com/troupemq/troupe/actors/internal/persist
            - pkg: github.com/troupemq/troupe/actors/internal/pop$
            - pkg: github.com/troupemq/troupe/actors/internal/producers
            - pkg: github.com/troupemq/troupe/actors/internal/queue$
            - pkg: github.com/troupemq/troupe/actors/internal/registrar
            - pkg: github.com/troupemq/troupe/actors/internal/registry
            - pkg: github.com/troupemq/troupe/actors/internal/replica$
            - pkg: github.com/troupemq/troupe/actors/internal/retries
            - pkg: github.com/troupemq/troupe/actors/internal/subscribers
            - pkg: github.com/troupemq/troupe/actors/internal/transactions
        # A name server knows nothing of a broker's insides.
        name-server:
          list-mode: lax
          files: ["${config-path}/actors/internal/registry/**", "${config-path}/actors/internal/clusteradmin/**", "!$test"]
          allow:
            - github.com/troupemq/troupe/storage/vfs
          deny:
            - pkg: github.com/troupemq/troupe/storage
            - pkg: github.com/troupemq/troupe/actors/internal/view
        # Policy is plain code, which a table can test.
        policy:
          list-mode: lax
          files: ["${config-path}/actors/internal/decide/**", "${config-path}/actors/internal/retention/**", "!$test"]
          deny:
            - pkg: github.com/troupemq/troupe/actors/internal/actorkit
            - pkg: github.com/troupemq/troupe/actors/internal/view
            - pkg: github.com/troupemq/troupe/storage$
            - pkg: github.com/asynkron/protoactor-go
    forbidigo:
      analyze-types: true
      forbid:
        - pattern: ^time\.(Now|Since|Until|Sleep|After|AfterFunc|Tick|NewTimer|NewTicker)$
          msg: take the time from the actor's context, or have it handed in
        - pattern: ^rand\.(N|Int\w*|Uint\w*|Float\w*|Perm|Shuffle|Read|Text)$
          msg: take chance from the actor's context, or have it handed in
        - pattern: ^(assert|require)\.Neverf?$
          msg: its last check may run on while the test cleans up; poll in a loop
    staticcheck:
      dot-import-whitelist:
        - github.com/troupemq/troupe/cmd/internal/testkit
  exclusions:
    generated: strict
    presets:
      - std-error-handling
    rules:
      # Time and chance are handed to the server's actors and to storage. vfs is the real disk.
      - linters: [forbidigo]
        path-except: ^(actors/internal|storage)/
        text: have it handed in
      - linters: [forbidigo]
        path: _test\.go$|^storage/vfs/
        text: have it handed in
formatters:
  enable:
    - gofmt
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
