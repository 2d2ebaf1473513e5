{{- $class := .Values.priorityClassName }}
{{- if and (has $class (list "system-cluster-critical" "system-node-critical")) (ne .Release.Namespace "kube-system") }}
# GKE refuses pods of this priority class outside kube-system, unless a quota in its namespace is scoped to the class.
apiVersion: v1
kind: ResourceQuota
metadata: {name: copse-critical-pods, namespace: {{ quote .Release.Namespace }}}
spec:
  hard: {pods: 1k}
  scopeSelector:
    matchExpressions:
    - {scopeName: PriorityClass, operator: In, values: [{{ $class }}]}
{{- end }}
