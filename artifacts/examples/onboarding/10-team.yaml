# A team's onboarding: kubectl apply -f artifacts/examples/onboarding
# The HierarchyConfig must list networkpolicies first, as ../20-policy.yaml does; see docs/admin/gitops.md.
# kubectl follows the order of the files, Argo CD the sync waves, and Flux the two steps in ../flux.
#
#   payments-policy         what binds the team; only the platform's admins have rights here
#   └── payments            the leads are admins from here down
#       ├── payments-dev
#       └── payments-prod
apiVersion: v1
kind: Namespace
metadata:
  name: payments-policy
  labels:
    copse.dev/parent: ""                # a root; or the company's namespace, such as acme
  annotations:
    kustomize.toolkit.fluxcd.io/prune: disabled
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    argocd.argoproj.io/sync-wave: "-3"
---
# The source lies above the leads. They get copies, which they can neither change nor delete.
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
    copse.dev/name-prefix: payments-    # how the team's own namespaces must start
    kustomize.toolkit.fluxcd.io/prune: disabled
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    argocd.argoproj.io/sync-wave: "-2"
---
# The team's budget. Changing or deleting it takes a right in payments-policy, which the leads lack.
apiVersion: tenancy.copse.dev/v1alpha1
kind: TreeQuota
metadata: {name: budget, namespace: payments, annotations: {argocd.argoproj.io/sync-wave: "-1"}}
spec:
  hard: {namespaces: "10", pods: "50", requests.cpu: "20", requests.memory: 64Gi}
---
# Ready once the policy has reached the team: kubectl copse wait policy -n payments-policy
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
