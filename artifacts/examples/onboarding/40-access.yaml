# The team gets access only after the policy and the budget exist. Copse copies the first two bindings to every namespace of the team.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: leads, namespace: payments}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: admin}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: payments-leads}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: readers, namespace: payments}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: payments-developers}]
---
# The developers get edit access only after the quota for payments-dev exists.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: developers, namespace: payments-dev, annotations: {argocd.argoproj.io/sync-wave: "3"}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edit}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: payments-developers}]
