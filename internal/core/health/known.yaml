# Widely used kinds that the general rules misjudge. An entry corrects those rules: where none of
# its expressions is true, their verdict stands. docs/reference/health.md says how to add one.
#
#   groups      API groups. In a pattern such as "*.example.com", the star matches any text.
#   kinds       Kinds of those groups. "*" is each kind that has no entry of its own.
#   static      CEL. If true, no controller need report on the object, so it is ready unless its status objects.
#   failed      CEL. These three are tried in this order, and only on a status that is for the present generation.
#   inProgress
#   ready
#   message     The blocker's message for failed and inProgress, where the general rules found no cause of their own.
#   examples    The annotations, spec and status of objects at generation 1, and the state that each must get.
#               "go test ./internal/core/health" tries them on every kind of the entry, and wants one that the general rules misjudge.

# Configuration, which its controller reads and does not answer.

- groups: [argoproj.io]
  kinds: [AppProject, CronWorkflow]
  static: "true"
  examples:
  - {want: Current}
  - {want: Current, status: {lastScheduledTime: "2026-01-01T00:00:00Z"}}
  - {want: InProgress, status: {conditions: [{type: SpecError, status: "True"}]}}

- groups: [monitoring.coreos.com]
  kinds: [AlertmanagerConfig, PodMonitor, Probe, PrometheusRule, ScrapeConfig, ServiceMonitor]
  static: "true"
  examples:
  - {want: Current}
  - {want: InProgress, status: {bindings: [{conditions: [{type: Accepted, status: "False", reason: InvalidConfiguration}]}]}}

- groups: [networking.istio.io, security.istio.io, telemetry.istio.io, extensions.istio.io]
  kinds: ["*"]
  static: "true"
  inProgress: object.status.?validationMessages.orValue([]).exists(m, m.?level.orValue('') == 'ERROR')
  message: Istio's analysis has found an error; see status.validationMessages
  examples:
  - {want: Current}
  - {want: Current, status: {validationMessages: [{level: WARNING}]}}
  - {want: InProgress, status: {validationMessages: [{level: ERROR}]}}

- groups: [cilium.io]
  kinds: [CiliumNetworkPolicy, CiliumClusterwideNetworkPolicy]
  static: "true"
  examples:
  - {want: Current}
  - {want: InProgress, status: {conditions: [{type: Valid, status: "False"}]}}

- groups: [configuration.konghq.com]
  kinds: [KongPlugin, KongClusterPlugin]
  static: "true"
  examples:
  - {want: Current}

- groups: [keda.sh]
  kinds: [TriggerAuthentication, ClusterTriggerAuthentication]
  static: "true"
  examples:
  - {want: Current}
  - {want: Current, status: {scaledobjects: web}}

- groups: [secrets-store.csi.x-k8s.io]
  kinds: [SecretProviderClass]
  static: "true"
  examples:
  - {want: Current}

- groups: [metallb.io]
  kinds: [IPAddressPool]
  static: "true"
  examples:
  - {want: Current, status: {assignedIPv4: 1, availableIPv4: 7}}

- groups: ["*.crossplane.io", "*.upbound.io"]
  kinds: [ProviderConfig, ClusterProviderConfig]
  static: "true"
  examples:
  - {want: Current}
  - {want: Current, status: {users: 3}}

- groups: [source.toolkit.fluxcd.io]
  kinds: [HelmRepository]
  static: object.?spec.?type.orValue('') == 'oci'
  examples:
  - {want: Current, spec: {type: oci}, status: {observedGeneration: -1}}
  - {want: InProgress, spec: {}, status: {observedGeneration: -1}}

# Kinds whose controller answers only with the generation that it has handled.

- groups: [elbv2.k8s.aws, externaldns.k8s.io]
  kinds: [TargetGroupBinding, DNSEndpoint]
  ready: has(object.status.observedGeneration) && !has(object.status.conditions)
  examples:
  - {want: Current, status: {observedGeneration: 1}}
  - {want: InProgress, status: {observedGeneration: 0}}

# Delivery.

- groups: [argoproj.io]
  kinds: [Rollout]
  failed: >-
    object.status.?phase.orValue('') == 'Degraded' || object.status.?abort.orValue(false)
  # The phase lags behind a promotion, and behind a change to the Deployment that workloadRef names. Old releases write none.
  inProgress: >-
    object.?spec.?paused.orValue(false) || object.status.?phase.orValue('Healthy') != 'Healthy' ||
    object.status.?controllerPause.orValue(false) || size(object.status.?pauseConditions.orValue([])) > 0 ||
    has(object.status.stableRS) && object.status.stableRS != object.status.?currentPodHash.orValue('') ||
    has(object.status.workloadObservedGeneration) &&
    object.status.workloadObservedGeneration != object.metadata.?annotations[?'rollout.argoproj.io/workload-generation'].orValue('')
  ready: object.status.?phase.orValue('') == 'Healthy'
  message: its latest version is not fully rolled out
  examples:
  - {want: Failed, status: {abort: true, conditions: [{type: Available, status: "True"}]}}
  - {want: InProgress, status: {stableRS: a, currentPodHash: b, conditions: [{type: Available, status: "True"}]}}
  - {want: InProgress, status: {phase: Healthy, controllerPause: true}}
  - {want: InProgress, annotations: {rollout.argoproj.io/workload-generation: "2"}, status: {phase: Healthy, workloadObservedGeneration: "1"}}
  - {want: Current, annotations: {rollout.argoproj.io/workload-generation: "2"}, status: {phase: Healthy, workloadObservedGeneration: "2"}}
  - {want: InProgress, status: {phase: Healthy, observedGeneration: "0"}}
  - {want: Current, status: {phase: Healthy, stableRS: b, currentPodHash: b, conditions: [{type: Healthy, status: "False"}]}}

- groups: [argoproj.io]
  kinds: [Application]
  inProgress: >-
    object.status.?health.?status.orValue('') in ['', 'Progressing'] || object.status.?sync.?status.orValue('') != 'Synced' ||
    object.status.?operationState.?phase.orValue('') in ['Running', 'Terminating']
  message: its sync has not finished
  examples:
  - {want: Current, status: {health: {status: Healthy}, sync: {status: Synced}, operationState: {phase: Succeeded}}}
  - {want: InProgress, status: {health: {status: Healthy}, sync: {status: Synced}, operationState: {phase: Running}}}
  - {want: InProgress, status: {health: {status: Healthy}}}
  - {want: Failed, status: {health: {status: Degraded}, sync: {status: Synced}}}

- groups: [helm.toolkit.fluxcd.io]
  kinds: [HelmRelease]
  # TestSuccess stays False beside a true Ready if the spec says to ignore failed tests.
  ready: >-
    (object.?spec.?test.?ignoreFailures.orValue(false) || object.?spec.?install.?ignoreTestFailures.orValue(false) ||
    object.?spec.?upgrade.?ignoreTestFailures.orValue(false)) && !object.spec.?suspend.orValue(false) &&
    object.status.?conditions.orValue([]).exists(c, c.type == 'Ready') &&
    object.status.conditions.all(c, c.type == 'TestSuccess' || (c.type in ['Ready', 'Released']) == (c.status == 'True'))
  examples:
  - want: Current
    spec: {test: {ignoreFailures: true}}
    status: &failedTest {conditions: [{type: Ready, status: "True"}, {type: TestSuccess, status: "False", reason: TestFailed}]}
  - {want: Current, spec: {upgrade: {ignoreTestFailures: true}}, status: *failedTest}
  - {want: InProgress, spec: {}, status: *failedTest}
  - {want: InProgress, spec: {suspend: true, test: {ignoreFailures: true}}, status: *failedTest}
  - {want: InProgress, spec: {test: {ignoreFailures: true}}, status: {conditions: [{type: Ready, status: "False"}]}}
  - {want: InProgress, spec: {test: {ignoreFailures: true}}, status: {conditions: [{type: Ready, status: "True"}, {type: Reconciling, status: "True"}]}}

- groups: [flagger.app]
  kinds: [Canary]
  ready: object.status.?phase.orValue('') == 'Initialized'
  examples:
  - {want: Current, status: {phase: Initialized, conditions: [{type: Promoted, status: "True", reason: Initialized}]}}
  - {want: InProgress, status: {phase: Promoting}}
  - {want: Failed, status: {phase: Failed}}

- groups: [operators.coreos.com]
  kinds: [Subscription]
  inProgress: object.status.?state.orValue('') in ['', 'UpgradeAvailable', 'UpgradePending']
  ready: >-
    object.status.state == 'AtLatestKnown' && !object.status.?conditions.orValue([]).exists(c, c.status == 'True')
  message: the latest version of its channel is not installed yet
  examples:
  - {want: Current, status: {state: AtLatestKnown, conditions: [{type: CatalogSourcesUnhealthy, status: "False"}]}}
  - {want: InProgress, status: {state: AtLatestKnown, conditions: [{type: ResolutionFailed, status: "True"}]}}
  - {want: InProgress, status: {state: UpgradeAvailable}}

- groups: [operators.coreos.com]
  kinds: [CatalogSource]
  inProgress: object.status.?connectionState.?lastObservedState.orValue('') != 'READY'
  ready: "true"
  message: its registry is not connected; see status.connectionState
  examples:
  - {want: Current, status: {connectionState: {lastObservedState: READY}}}
  - {want: InProgress, status: {connectionState: {lastObservedState: TRANSIENT_FAILURE}}}

# Networking.

- groups: [gateway.networking.k8s.io]
  kinds: [Gateway]
  inProgress: "!object.status.?conditions.orValue([]).exists(c, c.type in ['Programmed', 'Ready'] && c.status == 'True')"
  message: it is not Programmed yet
  examples:
  - {want: InProgress, status: {conditions: [{type: Accepted, status: "True"}]}}
  - {want: Current, status: {conditions: [{type: Accepted, status: "True"}, {type: Programmed, status: "True"}]}}

- groups: [gateway.networking.k8s.io]
  kinds: [GRPCRoute, HTTPRoute, TCPRoute, TLSRoute, UDPRoute]
  inProgress: >-
    [object.metadata.generation].exists(now, object.status.?parents.orValue([]).filter(p, p.conditions.exists(c,
    c.type == 'Accepted' && c.status == 'True' && c.?observedGeneration.orValue(now) == now)).size() <
    [1, size(object.?spec.?parentRefs.orValue([]))].max())
  # A controller may leave the entry of a former parent behind, at the generation that last named it.
  ready: >-
    [object.metadata.generation].exists(now, object.status.parents.all(p, p.conditions.all(c,
    c.?observedGeneration.orValue(now) < now || c.status == 'True' && c.type != 'PartiallyInvalid')))
  message: not all of its parents have accepted it yet
  examples:
  - {want: Current, spec: {parentRefs: [{name: a}]}, status: {parents: [{conditions: [{type: Accepted, status: "True"}]}]}}
  - {want: InProgress, spec: {parentRefs: [{name: a}, {name: b}]}, status: {parents: [{conditions: [{type: Accepted, status: "True"}]}]}}
  - {want: InProgress, status: {parents: [{conditions: [{type: ResolvedRefs, status: "True"}]}]}}
  - {want: InProgress, status: {parents: []}}
  - want: Current
    status: {parents: [{conditions: [{type: Accepted, status: "False", observedGeneration: 0}]}, {conditions: [{type: Accepted, status: "True", observedGeneration: 1}]}]}
  - {want: InProgress, status: {parents: [{conditions: [{type: Accepted, status: "True", observedGeneration: 0}]}]}}
  - {want: InProgress, status: {parents: [{conditions: [{type: Accepted, status: "True"}, {type: ResolvedRefs, status: "False"}]}]}}

- groups: [route.openshift.io]
  kinds: [Route]
  inProgress: >-
    size(object.status.?ingress.orValue([])) == 0 ||
    !object.status.ingress.all(i, i.?conditions.orValue([]).exists(c, c.type == 'Admitted' && c.status == 'True'))
  ready: "true"
  message: a router has not admitted it
  examples:
  - {want: Current, status: {ingress: [{conditions: [{type: Admitted, status: "True"}]}]}}
  - {want: InProgress, status: {ingress: [{conditions: [{type: Admitted, status: "False", reason: HostAlreadyClaimed}]}]}}

# Infrastructure.

- groups: ["*.crossplane.io", "*.upbound.io"]
  kinds: ["*"]
  # A managed resource is Synced as soon as the provider has been asked for it.
  inProgress: object.?spec.?forProvider.hasValue() && !object.status.?conditions.orValue([]).exists(c, c.type == 'Ready')
  message: it has no condition Ready yet
  examples:
  - {want: InProgress, spec: {forProvider: {}}, status: {conditions: [{type: Synced, status: "True"}]}}
  - {want: Current, spec: {forProvider: {}}, status: {conditions: [{type: Synced, status: "True"}, {type: Ready, status: "True"}]}}

- groups: [cluster.x-k8s.io]
  kinds: [Machine]
  inProgress: object.status.?phase.orValue('') == 'Provisioned'
  message: it is provisioned, and has not become a node yet
  examples:
  - {want: InProgress, status: {phase: Provisioned}}
  - {want: Current, status: {phase: Running}}

- groups: [cluster.x-k8s.io]
  kinds: [MachineHealthCheck]
  inProgress: object.status.?currentHealthy.orValue(0) < object.status.?expectedMachines.orValue(0)
  ready: has(object.status.expectedMachines) && !object.status.?conditions.orValue([]).exists(c, c.type == 'Paused' && c.status == 'True')
  message: some of its machines are not healthy
  examples:
  - {want: Current, status: {expectedMachines: 3, currentHealthy: 3}}
  - {want: InProgress, status: {expectedMachines: 3, currentHealthy: 2}}

- groups: [core.gardener.cloud]
  kinds: [Shoot]
  # Its last operation says nothing of how the cluster has done since.
  inProgress: object.status.?conditions.orValue([]).exists(c, c.status != 'True')
  message: a part of the cluster is not healthy; see status.conditions
  examples:
  - want: InProgress
    status:
      observedGeneration: 1
      lastOperation: {type: Reconcile, state: Succeeded, lastUpdateTime: "2026-01-01T00:00:00Z"}
      conditions: [{type: EveryNodeReady, status: "False"}]
  - {want: Current, status: {observedGeneration: 1, lastOperation: {type: Reconcile, state: Succeeded, lastUpdateTime: "2026-01-01T00:00:00Z"}}}

- groups: [longhorn.io]
  kinds: [Volume]
  failed: object.status.?robustness.orValue('') == 'faulted'
  inProgress: object.status.?robustness.orValue('') == 'degraded'
  ready: object.status.?state.orValue('') == 'attached' && object.status.?robustness.orValue('') == 'healthy'
  message: it has lost replicas; see status.robustness
  examples:
  - {want: Current, status: {state: attached, robustness: healthy}}
  - {want: InProgress, status: {state: attached, robustness: degraded}}
  - {want: Failed, status: {state: detached, robustness: faulted}}

- groups: [minio.min.io]
  kinds: [Tenant]
  ready: object.status.?currentState.orValue('') == 'Initialized' && object.status.?healthStatus.orValue('') == 'green'
  examples:
  - {want: Current, status: {currentState: Initialized, healthStatus: green}}
  - {want: InProgress, status: {currentState: Initialized, healthStatus: red}}

# Workloads.

- groups: [apps.kruise.io]
  kinds: [CloneSet]
  # A partition keeps some pods at the old revision on purpose.
  inProgress: object.status.?updatedReadyReplicas.orValue(0) < object.status.?expectedUpdatedReplicas.orValue(0)
  ready: >-
    has(object.status.expectedUpdatedReplicas) && object.status.?availableReplicas.orValue(0) >= object.?spec.?replicas.orValue(1) &&
    !object.status.?conditions.orValue([]).exists(c, c.type.startsWith('Failed') && c.status == 'True')
  message: some of its updated pods are not ready
  examples:
  - {want: Current, spec: {replicas: 3}, status: {availableReplicas: 3, updatedReplicas: 1, updatedReadyReplicas: 1, expectedUpdatedReplicas: 1}}
  - {want: InProgress, spec: {replicas: 3}, status: {availableReplicas: 3, updatedReplicas: 3, updatedReadyReplicas: 2, expectedUpdatedReplicas: 3}}

- groups: [camel.apache.org]
  kinds: [Integration]
  # It has a false condition for each way of running that it does not use.
  ready: object.status.?phase.orValue('') == 'Running' && object.status.?conditions.orValue([]).exists(c, c.type == 'Ready' && c.status == 'True')
  examples:
  - {want: Current, status: {phase: Running, conditions: [{type: Ready, status: "True"}, {type: CronJobAvailable, status: "False"}]}}
  - {want: InProgress, status: {phase: Running, conditions: [{type: Ready, status: "False"}]}}

- groups: [agones.dev]
  kinds: [Fleet, GameServerSet]
  # A server that is in use does not count as ready.
  ready: >-
    object.status.?readyReplicas.orValue(0) + object.status.?allocatedReplicas.orValue(0) + object.status.?reservedReplicas.orValue(0) >=
    object.?spec.?replicas.orValue(0)
  examples:
  - {want: Current, spec: {replicas: 3}, status: {readyReplicas: 1, allocatedReplicas: 2}}
  - {want: InProgress, spec: {replicas: 3}, status: {readyReplicas: 1, allocatedReplicas: 1}}

- groups: [opentelemetry.io]
  kinds: [OpenTelemetryCollector]
  static: object.?spec.?mode.orValue('') == 'sidecar'
  # statusReplicas is a text such as "2/3".
  inProgress: >-
    object.?spec.?mode.orValue('') != 'sidecar' &&
    [object.status.?scale.?statusReplicas.orValue('').split('/')].exists(n, size(n) != 2 || n[0] != n[1] || n[0] == '0')
  ready: "true"
  message: some of its pods are not ready; see status.scale
  examples:
  - {want: Current, status: {scale: {statusReplicas: 2/2}}}
  - {want: InProgress, status: {scale: {statusReplicas: 1/2}}}
  - {want: InProgress, status: {version: "1"}}
  - {want: Current, spec: {mode: sidecar}, status: {version: "1"}}

# Data.

- groups: [elasticsearch.k8s.elastic.co]
  kinds: [Elasticsearch]
  # It is green and Ready with too few nodes, as long as each shard has a place.
  inProgress: object.status.?availableNodes.orValue(0) != object.?spec.?nodeSets.orValue([]).map(s, int(s.?count.orValue(0))).sum()
  message: status.availableNodes differs from the sum of its nodeSets
  examples:
  - {want: Current, spec: {nodeSets: [{count: 1}, {count: 2}]}, status: {phase: Ready, health: green, availableNodes: 3}}
  - {want: InProgress, spec: {nodeSets: [{count: 3}, {count: 2}]}, status: {phase: Ready, health: green, availableNodes: 3}}

- groups: [pxc.percona.com, psmdb.percona.com]
  kinds: [PerconaXtraDBCluster, PerconaServerMongoDB]
  # Its conditions are a history, in which each former state is still True.
  inProgress: object.status.?state.orValue('') == 'initializing'
  ready: object.status.?state.orValue('') == 'ready'
  message: it is initializing
  examples:
  - {want: Current, status: {state: ready, conditions: [{type: error, status: "True"}, {type: ready, status: "True"}]}}
  - {want: InProgress, status: {state: initializing, conditions: [{type: ready, status: "True"}]}}
  - {want: Failed, status: {state: error}}

- groups: [sparkoperator.k8s.io]
  kinds: [SparkApplication]
  failed: object.status.?applicationState.?state.orValue('') == 'FAILED'
  # A driver runs even when it gets no executor.
  inProgress: >-
    object.status.?applicationState.?state.orValue('') == 'RUNNING' &&
    !object.status.?executorState.orValue({}).exists(name, object.status.executorState[name] == 'RUNNING')
  ready: object.status.?applicationState.?state.orValue('') == 'COMPLETED'
  message: none of its executors is running
  examples:
  - {want: Current, status: {applicationState: {state: COMPLETED}}}
  - {want: Current, status: {applicationState: {state: RUNNING}, executorState: {a: RUNNING}}}
  - {want: InProgress, status: {applicationState: {state: RUNNING}, executorState: {a: PENDING}}}
  - {want: Failed, status: {applicationState: {state: FAILED}}}

- groups: [flink.apache.org]
  kinds: [FlinkDeployment, FlinkSessionJob]
  failed: object.status.?lifecycleState.orValue('') in ['FAILED', 'ROLLED_BACK'] || object.status.?jobStatus.?state.orValue('') == 'FAILED'
  inProgress: object.status.?lifecycleState.orValue('STABLE') != 'STABLE'
  message: its latest spec is not running stably; see status.lifecycleState
  examples:
  - {want: Current, status: {lifecycleState: STABLE, jobStatus: {state: FINISHED}}}
  - {want: InProgress, status: {lifecycleState: DEPLOYED, jobManagerDeploymentStatus: READY}}
  - {want: Failed, status: {lifecycleState: ROLLED_BACK, jobManagerDeploymentStatus: READY}}

- groups: [kafka.strimzi.io]
  kinds: [KafkaConnector]
  failed: object.status.?connectorStatus.?tasks.orValue([]).exists(t, t.?state.orValue('') == 'FAILED')
  message: one of its tasks has failed; see status.connectorStatus
  examples:
  - {want: Failed, status: {conditions: [{type: Ready, status: "True"}], connectorStatus: {tasks: [{state: RUNNING}, {state: FAILED}]}}}
  - {want: Current, status: {conditions: [{type: Ready, status: "True"}], connectorStatus: {tasks: [{state: RUNNING}]}}}

- groups: [kafka.strimzi.io]
  kinds: [KafkaNodePool]
  # The Kafka object reports on the pool's brokers.
  ready: has(object.status.clusterId) && size(object.status.?conditions.orValue([])) == 0
  examples:
  - {want: Current, status: {clusterId: abc, nodeIds: [0], replicas: 1, conditions: []}}

# Copse's own kinds. Their other conditions are notes, which have no part in Ready.

- groups: [tenancy.copse.dev]
  kinds: ["*"]
  ready: object.status.?conditions.orValue([]).exists(c, c.type == 'Ready' && c.status == 'True')
  examples:
  - {want: Current, status: {conditions: [{type: Ready, status: "True"}, {type: AllFieldsSupported, status: "False", reason: Unsupported}]}}
  - {want: Failed, status: {conditions: [{type: Ready, status: "False"}, {type: Stalled, status: "True"}]}}
