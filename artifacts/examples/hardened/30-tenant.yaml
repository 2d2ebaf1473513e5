# One tenant. For each further tenant, copy this file and replace "blue" with its name.
apiVersion: v1
kind: Namespace
metadata:
  name: blue
  labels:
    copse.dev/parent: hardened
  annotations:
    copse.dev/name-prefix: blue-
    # These narrow the root's allow-lists. Changing them requires permission in the root, which the tenant lacks.
    allow.copse.dev/registries: registry.example.com/blue, registry.k8s.io
    allow.copse.dev/hostnames: "*.blue.apps.example.com"
---
# The budget of the whole subtree. Changing it also requires permission in the root.
apiVersion: tenancy.copse.dev/v1alpha1
kind: TreeQuota
metadata: {name: budget, namespace: blue}
spec:
  hard:
    namespaces: "10"
    requests.cpu: "20"
    requests.memory: 64Gi
    limits.memory: 128Gi
    requests.storage: 200Gi
    pods: "100"
    services: "20"
    persistentvolumeclaims: "20"
    configmaps: "200"
    secrets: "200"
    replicationcontrollers: "20"
---
# The tenant's pods may reach each other, in all its namespaces.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: within-blue, namespace: blue}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  ingress:
  - from:
    - namespaceSelector: {matchExpressions: [{key: blue.tree.copse.dev/depth, operator: Exists}]}
  egress:
  - to:
    - namespaceSelector: {matchExpressions: [{key: blue.tree.copse.dev/depth, operator: Exists}]}
