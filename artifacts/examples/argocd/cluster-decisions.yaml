# With applicationset.yaml, this gives one Application for each cluster that a BindingPolicy selects.
# Run Copse with --inventory=argocd --inventory-namespace=argocd, so that it uses Argo CD's names for the clusters.
apiVersion: v1
kind: ConfigMap
metadata: {name: copse-decisions, namespace: argocd}
data:
  apiVersion: tenancy.copse.dev/v1alpha1
  kind: bindingresolutions # the generator wants the plural here
  statusListKey: decisions
  matchKey: clusterName
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: copse-decisions, namespace: argocd}
rules:
- {apiGroups: [tenancy.copse.dev], resources: [bindingresolutions], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: copse-decisions, namespace: argocd}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: copse-decisions}
subjects: [{kind: ServiceAccount, name: argocd-applicationset-controller, namespace: argocd}]
---
# The policy must be in Argo CD's own namespace, because the generator looks only there.
apiVersion: tenancy.copse.dev/v1alpha1
kind: BindingPolicy
metadata: {name: eu, namespace: argocd}
spec:
  clusterSelectors: [{matchLabels: {region: eu}}]
