# A cluster has one Copse, so object names are fixed. The namespace is the release's.

image:
  # No image is published. Push the one that make image writes, and name it here.
  repository: localhost/copse-apiserver
  # Empty means the chart's appVersion.
  tag: ""
  # A digest, as sha256:..., takes the place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# More than one needs etcd.mode bundled or external, and brings a disruption budget.
replicas: 1

# The port on which Copse's pods serve. The control plane must be able to reach it.
# The firewall of a private GKE cluster lets 10250 through.
port: 8443
# For a control plane that cannot reach pods, as on EKS with an overlay network. The port must then be
# free on the nodes, and the namespace must not enforce a Pod Security level above privileged.
hostNetwork: false

etcd:
  # embedded: inside Copse's one pod. bundled: three members that this chart runs. external: your own.
  # Changing it moves no data.
  mode: embedded
  # Of the embedded etcd, or of each bundled member. An uninstall keeps the volumes.
  volume:
    size: 4Gi
    # Empty means the cluster's default class.
    storageClassName: ""
  bundled:
    image: registry.k8s.io/etcd:3.7.0-0
    # Who makes the Secrets copse-etcd-member and copse-etcd-client: helm, certManager, or existing (you).
    # helm must be able to read them back, so it does not suit Argo CD or helm template.
    certificates: helm
    resources:
      requests: {cpu: 100m, memory: 256Mi}
    extraArgs: []
  external:
    # Such as https://etcd-0.example.com:2379.
    endpoints: []
    # A Secret in Copse's namespace with ca.crt, tls.crt and tls.key.
    clientSecret: ""

# What tenants may take of Copse's store and memory. docs/reference/caps.md gives the rules.
caps:
  # The metadata and spec of one of Copse's objects.
  objectSize: 128Ki
  # Copse's objects in one tree. Each subtree gets a part of that. A full tree takes about ten times as much memory.
  treeSize: 24Mi
  # Copse's objects in all trees. Keep it to an eighth of etcd's size, which is 2 GiB unless you change it.
  storeSize: 256Mi
  # For one tree on one replica: the bytes written a second, and the open watches.
  treeWriteRate: 128Ki
  treeWatches: 1000

# What binding policies select clusters from. Copse is granted only this one.
inventory:
  # clusterprofiles, managedclusters, clusterapi or argocd.
  kind: clusterprofiles
  # It must exist. Empty means Copse's own.
  namespace: ""
  # For an inventory on another API server: a Secret in Copse's namespace with the key kubeconfig.
  kubeconfigSecret: ""

# Keeps Copse's calls to kube-apiserver out of the queues in which tenants wait for Copse.
flowControl:
  enabled: true
  # Copse's part of kube-apiserver's seats, for its lists and writes. The built-in levels have 245 together.
  nominalConcurrencyShares: 30

# Closes all but the ports in use, and lets only Copse reach the bundled etcd. Each list holds a NetworkPolicy's peers.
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

# More types for Copse to watch and, if you say so, to copy or label:
# - {apiGroup: example.com, resources: [buckets], copy: true, singletonLabel: false}
extraTypes: []

# Takes the serving certificate from cert-manager. Otherwise Copse issues its own.
certManager:
  enabled: false
  # An issuer that fills in ca.crt, as {name, kind}. Empty means a CA that the chart sets up.
  issuerRef: {}

metrics:
  # RBAC subjects that may read /metrics, such as {kind: ServiceAccount, name: prometheus, namespace: monitoring}.
  readers: []
  # These two need the Prometheus Operator.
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

# For Copse's pods.
resources:
  requests: {cpu: 200m, memory: 256Mi}
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
affinity: {}

# For Copse's pods and the bundled etcd's.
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
