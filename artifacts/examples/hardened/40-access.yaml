# This RoleBinding works at once, so apply it only when the tenant's namespace and budget are Ready. See docs/admin/harden.md.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: admins, namespace: blue}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: admin}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: blue-admins}]
