# To onboard the team: kubectl apply -f artifacts/examples/onboarding
# First add networkpolicies to the HierarchyConfig, as ../20-policy.yaml does; see docs/admin/onboard.md.
# kubectl applies the files in the order of their names. Argo CD uses the sync waves, and Flux uses the two steps in ../flux.
#
#   payments-policy         the team's policy; only platform admins have access here
#   └── payments            the leads are admins from here down
#       ├── payments-dev
#       └── payments-prod
apiVersion: v1
kind: Namespace
metadata:
  name: payments-policy
  labels:
    copse.dev/parent: ""                # empty for a root; or name a parent, such as acme
  annotations:
    kustomize.toolkit.fluxcd.io/prune: disabled
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    argocd.argoproj.io/sync-wave: "-3"
---
# The leads have no access to this namespace. They get copies of the policy, which they cannot change or delete.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: only-from-payments, namespace: payments-policy, annotations: {argocd.argoproj.io/sync-wave: "-2"}}
spec:
  podSelector: {}
  ingress:
  - from:
    - namespaceSelector:
        matchExpressions: [{key: payments.tree.copse.dev/depth, operator: Exists}]
---
apiVersion: v1
kind: Namespace
metadata:
  name: payments
  labels:
    copse.dev/parent: payments-policy
  annotations:
    copse.dev/name-prefix: payments-    # the names of the team's subnamespaces must start with this
    kustomize.toolkit.fluxcd.io/prune: disabled
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    argocd.argoproj.io/sync-wave: "-2"
---
# The team's budget. Changing or deleting it requires permission in payments-policy, which the leads do not have.
apiVersion: tenancy.copse.dev/v1alpha1
kind: TreeQuota
metadata: {name: budget, namespace: payments, annotations: {argocd.argoproj.io/sync-wave: "-1"}}
spec:
  hard: {namespaces: "10", pods: "50", requests.cpu: "20", requests.memory: 64Gi}
---
# This check is Ready once the policy has reached the team: kubectl copse wait policy -n payments-policy
apiVersion: tenancy.copse.dev/v1alpha1
kind: ReadinessCheck
metadata: {name: policy, namespace: payments-policy, annotations: {argocd.argoproj.io/sync-wave: "-1"}}
spec:
  targets:
  - apiGroup: networking.k8s.io
    resources: [networkpolicies]
    namespaces: [payments]
    objectSelectors: [{matchLabels: {copse.dev/inherited-from: payments-policy}}]
    objectNames: [only-from-payments]
    minCount: 1
