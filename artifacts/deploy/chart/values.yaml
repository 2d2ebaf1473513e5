# A cluster has one Copse, so object names are fixed. The namespace is the release's.

image:
  # No image is published. Build one with make image, push it, and name it here.
  repository: localhost/copse-apiserver
  # Empty means the chart's appVersion.
  tag: ""
  # If you set a digest, as sha256:..., the tag is ignored.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# More than one replica needs etcd.mode bundled or external. The chart then adds a PodDisruptionBudget.
replicas: 1

# The port on which Copse's pods serve. The control plane must be able to reach it.
# The firewall of a private GKE cluster lets 10250 through.
port: 8443
# Set this if the control plane cannot reach pods, as on EKS with an overlay network. The port must then be
# free on the nodes, and the namespace must allow privileged pods.
hostNetwork: false

etcd:
  # embedded: inside Copse's one pod. bundled: three members that this chart runs. external: your own.
  # Changing the mode moves no data; see docs/admin/upgrade.md.
  mode: embedded
  # The volume of the embedded etcd, or of each bundled member. An uninstall keeps the volumes.
  volume:
    size: 4Gi
    # Empty means the cluster's default class.
    storageClassName: ""
  bundled:
    image: registry.k8s.io/etcd:3.7.0-0
    # Who creates the Secrets copse-etcd-member and copse-etcd-client: helm, certManager, or existing (you).
    # With helm, each upgrade reads the Secrets from the cluster. Argo CD and helm template cannot do that.
    certificates: helm
    resources:
      requests: {cpu: 100m, memory: 256Mi}
    # More flags for etcd, such as --quota-backend-bytes.
    extraArgs: []
  external:
    # Client URLs, such as https://etcd-0.example.com:2379. Only Copse may use this etcd, because Copse compacts it.
    endpoints: []
    # A Secret in Copse's namespace with ca.crt, tls.crt and tls.key.
    clientSecret: ""

# Caps on how much of Copse's etcd and memory tenants can use. docs/reference/caps.md gives the rules.
caps:
  # The size of the metadata and spec of one of Copse's objects.
  objectSize: 128Ki
  # The size of Copse's objects in one tree. Each subtree may use only part of it. A full tree needs about ten times this much memory.
  treeSize: 24Mi
  # The size of Copse's objects in all trees. Keep it to an eighth of etcd's size limit, which is 2 GiB unless you change it.
  storeSize: 256Mi
  # For one tree on one replica: the bytes written per second, and the number of open watches.
  treeWriteRate: 128Ki
  treeWatches: 1000

# The objects from which binding policies select clusters. The chart lets Copse read only the kind that you choose.
inventory:
  # clusterprofiles, managedclusters, clusterapi or argocd.
  kind: clusterprofiles
  # The namespace of those objects, which must exist. Empty means Copse's namespace.
  namespace: ""
  # For an inventory on another API server: a Secret in Copse's namespace with the key kubeconfig.
  kubeconfigSecret: ""

# Adds FlowSchemas, so that Copse's calls to kube-apiserver do not queue behind requests that are waiting for Copse.
flowControl:
  enabled: true
  # The size of the priority level for Copse's lists and writes. The built-in levels have 245 shares in total.
  nominalConcurrencyShares: 30

# Adds NetworkPolicies that close the unused ports, and let only Copse reach the bundled etcd. Both lists hold NetworkPolicy peers.
networkPolicy:
  enabled: false
  # Where kube-apiserver's calls come from, such as {ipBlock: {cidr: 10.0.0.0/28}}. Empty lets anyone reach Copse's port.
  apiServers: []
  # Who reads metrics, such as {namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}.
  scrapers: []

rbac:
  # Lets Copse copy ConfigMaps, LimitRanges, NetworkPolicies, ResourceQuotas, Secrets and ServiceAccounts.
  commonCopies: true
  # Lets Copse patch the built-in workloads, Services and volume claims, for wantSingletonReportedState.
  singletonLabel: true

# More types that Copse may watch. With copy it may also copy them, and with singletonLabel it may label them. For example:
# - {apiGroup: example.com, resources: [buckets], copy: true, singletonLabel: false}
extraTypes: []

# Takes the serving certificate from cert-manager. Otherwise Copse issues its own.
certManager:
  enabled: false
  # Your issuer, as {name, kind}. It must fill in ca.crt. Empty means a ten-year CA that the chart sets up.
  issuerRef: {}

metrics:
  # RBAC subjects that may read /metrics, such as {kind: ServiceAccount, name: prometheus, namespace: monitoring}.
  readers: []
  # serviceMonitor and prometheusRule need the Prometheus Operator.
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  prometheusRule:
    enabled: false
    labels: {}
  # A ConfigMap with the Grafana dashboard, and the labels by which Grafana's sidecar finds it.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}

# These apply to Copse's pods. docs/reference/flags.md lists the flags for extraArgs.
resources:
  requests: {cpu: 200m, memory: 256Mi}
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
affinity: {}

# These apply to both Copse's pods and the bundled etcd's pods.
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
# The chart fills in each labelSelector.
topologySpreadConstraints: []
# Set these to null where the platform assigns them.
podSecurityContext:
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532

# Renders the Namespace too, for helm template. With helm install, use --create-namespace.
renderNamespace: false
