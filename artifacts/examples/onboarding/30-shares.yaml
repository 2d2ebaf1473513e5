# Development's part of the budget. It binds the developers, and the leads may change it.
apiVersion: tenancy.copse.dev/v1alpha1
kind: TreeQuota
metadata: {name: dev, namespace: payments, annotations: {argocd.argoproj.io/sync-wave: "2"}}
spec:
  target: payments-dev
  hard: {pods: "20", requests.cpu: "4"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: developers, namespace: payments-dev, annotations: {argocd.argoproj.io/sync-wave: "3"}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edit}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: payments-developers}]
---
# For a pipeline: kubectl copse wait release -n payments-prod
apiVersion: tenancy.copse.dev/v1alpha1
kind: ReadinessCheck
metadata: {name: release, namespace: payments-prod, annotations: {argocd.argoproj.io/sync-wave: "2"}}
spec:
  targets:
  - {apiGroup: apps, resources: [deployments, statefulsets], minCount: 0}
