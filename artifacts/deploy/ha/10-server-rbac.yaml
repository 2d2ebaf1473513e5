---
# Rendered from chart/templates/10-server-rbac.yaml by make update.
apiVersion: v1
kind: ServiceAccount
metadata: {name: copse, namespace: "copse-system"}
---
# Rendered from chart/templates/10-server-rbac.yaml by make update.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: copse:apiserver
rules:
# Trees and subnamespaces.
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [""]
  resources: [serviceaccounts]
  verbs: [get]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [clusterrolebindings]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [events]
  verbs: [create, patch]
# Copies of RBAC. With bind and escalate, Copse can grant any permission in any namespace.
- apiGroups: [rbac.authorization.k8s.io]
  resources: [roles]
  verbs: [get, list, watch, create, update, patch, delete, bind, escalate]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [rolebindings]
  verbs: [get, list, watch, create, update, patch, delete]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [clusterroles]
  verbs: [bind]
# Quota.
- apiGroups: [""]
  resources: [persistentvolumeclaims, pods, resourcequotas, services]
  verbs: [get, list, watch]
- apiGroups: [resource.k8s.io]
  resources: [resourceclaims]
  verbs: [get, list, watch]
- apiGroups: [resource.k8s.io]
  resources: [deviceclasses]
  verbs: [list, watch]
# A quota measure's /scale paths, and the types that a wildcard covers.
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  verbs: [get, list, watch]
# Copse's webhooks, and its policies for copies and allow-lists. Some clusters require delete to change an owner reference.
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingwebhookconfigurations]
  verbs: [create]
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
  resourceNames:
  - copse-copies
  - copse-copies-warning
  - copse-allow-bindings
  - copse-allow-claims
  - copse-allow-ingresses
  - copse-allow-pods
  - copse-allow-rollouts
  - copse-allow-routes
  - copse-allow-services
  - copse-allow-workloads
  verbs: [create, patch, delete]
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingwebhookconfigurations]
  resourceNames: [copse]
  verbs: [update, delete]
# Copse's APIService, which owns the webhooks and policies above and holds the CA bundle.
- apiGroups: [apiregistration.k8s.io]
  resources: [apiservices]
  resourceNames: [v1alpha1.tenancy.copse.dev]
  verbs: [list, watch, patch]
# The cluster's admission webhooks and policies, which also apply to Copse's kinds.
- apiGroups: [admissionregistration.k8s.io]
  resources:
  - mutatingadmissionpolicies
  - mutatingadmissionpolicybindings
  - mutatingwebhookconfigurations
  - validatingadmissionpolicies
  - validatingadmissionpolicybindings
  - validatingwebhookconfigurations
  verbs: [list, watch]
# The params of the policies that Gatekeeper generates, which match every kind.
- apiGroups: [constraints.gatekeeper.sh]
  resources: ["*"]
  verbs: [get, list]
---
# Rendered from chart/templates/10-server-rbac.yaml by make update.
# Nothing binds this role cluster-wide. Copse binds it to itself in a namespace whose ttl has run out,
# to delete the objects with finalizers first. patch confirms the deletion of an extension object.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: copse:expiry
rules:
- apiGroups: ["*"]
  resources: ["*"]
  verbs: [get, list, patch, delete]
---
# Rendered from chart/templates/10-server-rbac.yaml by make update.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "copse:apiserver"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "copse:apiserver"}
subjects: [{kind: ServiceAccount, name: copse, namespace: "copse-system"}]
---
# Rendered from chart/templates/10-server-rbac.yaml by make update.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "copse:auth-delegator"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:auth-delegator"}
subjects: [{kind: ServiceAccount, name: copse, namespace: "copse-system"}]
---
# Rendered from chart/templates/10-server-rbac.yaml by make update.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: "copse:apiserver", namespace: "copse-system"}
rules:
- apiGroups: [""]
  resources: [configmaps]
  verbs: [create]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [copse-store]
  verbs: [get, update]
- apiGroups: [""]
  resources: [secrets]
  verbs: [create]
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [copse-serving-cert]
  verbs: [get, list, watch, update]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [copse]
  verbs: [get, update]
---
# Rendered from chart/templates/10-server-rbac.yaml by make update.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: "copse:apiserver", namespace: "copse-system"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "copse:apiserver"}
subjects: [{kind: ServiceAccount, name: copse, namespace: "copse-system"}]
---
# Rendered from chart/templates/10-server-rbac.yaml by make update.
# This RoleBinding must be in kube-system, where the front proxy's CA is.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: "copse:authentication-reader", namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "extension-apiserver-authentication-reader"}
subjects: [{kind: ServiceAccount, name: copse, namespace: "copse-system"}]
