---
# Rendered from chart/templates/15-type-rbac.yaml by make update.
# The types that Copse's objects can name: whatever the built-in
# view role can read, and whatever a ClusterRole with Copse's label grants.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: copse:apiserver:types
aggregationRule:
  clusterRoleSelectors:
  - matchLabels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}
  - matchLabels: {copse.dev/aggregate-to-apiserver: "true"}
---
# Rendered from chart/templates/15-type-rbac.yaml by make update.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: copse:apiserver:common-copies
  labels: {copse.dev/aggregate-to-apiserver: "true"}
rules:
- apiGroups: [""]
  resources: [configmaps, limitranges, resourcequotas, secrets, serviceaccounts]
  verbs: [get, list, watch, create, update, patch, delete]
- apiGroups: [networking.k8s.io]
  resources: [networkpolicies]
  verbs: [get, list, watch, create, update, patch, delete]
---
# Rendered from chart/templates/15-type-rbac.yaml by make update.
# Only wantSingletonReportedState needs this role.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: copse:apiserver:singleton-label
  labels: {copse.dev/aggregate-to-apiserver: "true"}
rules:
- apiGroups: [""]
  resources: [persistentvolumeclaims, pods, services]
  verbs: [patch]
- apiGroups: [apps]
  resources: [daemonsets, deployments, replicasets, statefulsets]
  verbs: [patch]
- apiGroups: [batch]
  resources: [cronjobs, jobs]
  verbs: [patch]
---
# Rendered from chart/templates/15-type-rbac.yaml by make update.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "copse:apiserver:types"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "copse:apiserver:types"}
subjects: [{kind: ServiceAccount, name: copse, namespace: "copse-system"}]
