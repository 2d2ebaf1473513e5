# Roles and RoleBindings always flow down. This adds NetworkPolicies.
# With Overwrite, a team cannot keep one out by having its own of the same name.
apiVersion: tenancy.copse.dev/v1alpha1
kind: HierarchyConfig
metadata: {name: config}
spec:
  resources:
  - {group: networking.k8s.io, resource: networkpolicies, mode: Propagate, onConflict: Overwrite}
---
# Set once at the top, and in force in every namespace of the company. No team has rights in acme.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: only-from-acme, namespace: acme}
spec:
  podSelector: {}
  ingress:
  - from:
    - namespaceSelector:
        matchExpressions: [{key: acme.tree.copse.dev/depth, operator: Exists}]
---
# alice runs team-a and all below it; bob runs team-b.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: team-admins, namespace: team-a}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: admin}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: alice}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: team-admins, namespace: team-b}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: admin}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: bob}]
