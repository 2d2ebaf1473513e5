# The root, whose policies apply to every tenant. Give only the platform's admins access to this namespace.
# Put your own registries, domain and classes in the allow-lists.
apiVersion: v1
kind: Namespace
metadata:
  name: hardened
  labels:
    copse.dev/parent: ""
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
  annotations:
    allow.copse.dev/registries: registry.example.com, registry.k8s.io
    allow.copse.dev/hostnames: "*.apps.example.com"
    allow.copse.dev/ingress-classes: public
    allow.copse.dev/storage-classes: standard
    allow.copse.dev/service-types: ClusterIP
    # An empty list allows nothing. If the cluster has a default PriorityClass, name it here.
    allow.copse.dev/priority-classes: ""
    allow.copse.dev/runtime-classes: ""
    allow.copse.dev/tolerations: ""
---
# No traffic comes in or goes out, unless another policy allows it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: default-deny, namespace: hardened}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: allow-dns, namespace: hardened}
spec:
  podSelector: {}
  policyTypes: [Egress]
  egress:
  - to:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}
      podSelector: {matchLabels: {k8s-app: kube-dns}}
    ports: [{protocol: UDP, port: 53}, {protocol: TCP, port: 53}]
---
# A quota on CPU or memory refuses a container that does not set them, so this LimitRange gives defaults.
apiVersion: v1
kind: LimitRange
metadata: {name: containers, namespace: hardened}
spec:
  limits:
  - type: Container
    defaultRequest: {cpu: 100m, memory: 128Mi}
    default: {cpu: "1", memory: 512Mi}
    max: {cpu: "4", memory: 8Gi}
