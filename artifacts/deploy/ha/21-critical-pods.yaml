---
# Rendered from chart/templates/21-critical-pods.yaml by make update.
# GKE refuses pods of this priority class outside kube-system, unless a quota in its namespace is scoped to the class.
apiVersion: v1
kind: ResourceQuota
metadata: {name: copse-critical-pods, namespace: "copse-system"}
spec:
  hard: {pods: 1k}
  scopeSelector:
    matchExpressions:
    - {scopeName: PriorityClass, operator: In, values: [system-cluster-critical]}
