---
# Rendered from chart/templates/20-user-rbac.yaml by make update.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: copse:view
  labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}
rules:
- apiGroups: [tenancy.copse.dev]
  resources:
  - appliedquotas
  - bindingpolicies
  - bindingresolutions
  - clusterbindingpolicies
  - clusterbindingresolutions
  - effectivehierarchyconfigs
  - hierarchyconfigs
  - quotausages
  - readinesschecks
  - readinessstatuses
  - subnamespaces
  - treequotas
  verbs: [get, list, watch]
---
# Rendered from chart/templates/20-user-rbac.yaml by make update.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: copse:edit
  labels: {rbac.authorization.k8s.io/aggregate-to-edit: "true"}
rules:
- apiGroups: [tenancy.copse.dev]
  resources: [readinesschecks]
  verbs: [create, update, patch, delete, deletecollection]
---
# Rendered from chart/templates/20-user-rbac.yaml by make update.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: copse:admin
  labels: {rbac.authorization.k8s.io/aggregate-to-admin: "true"}
rules:
- apiGroups: [tenancy.copse.dev]
  resources: [bindingpolicies, subnamespaces, treequotas]
  verbs: [create, update, patch, delete, deletecollection]
- apiGroups: [tenancy.copse.dev]
  resources: [namespacemoves]
  verbs: [create]
---
# Rendered from chart/templates/20-user-rbac.yaml by make update.
# Each caller sees only their own namespaces.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: copse:my-namespaces
rules:
- apiGroups: [tenancy.copse.dev]
  resources: [mynamespaces]
  verbs: [get, list]
---
# Rendered from chart/templates/20-user-rbac.yaml by make update.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: copse:my-namespaces
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "copse:my-namespaces"}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}]
