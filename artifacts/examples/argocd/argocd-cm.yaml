# Argo CD's settings for Copse. Merge them into your argocd-cm: docs/admin/gitops.md says how.
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
  namespace: argocd
  labels: {app.kubernetes.io/name: argocd-cm, app.kubernetes.io/part-of: argocd}
data:
  # Every stored kind has the same three conditions, so one script serves all.
  resource.customizations.health.tenancy.copse.dev_HierarchyConfig: &health |
    local healthOf = {Ready = "Healthy", Reconciling = "Progressing", Stalled = "Degraded"}
    local status = obj.status or {}
    if status.observedGeneration == obj.metadata.generation then
      for _, condition in ipairs(status.conditions or {}) do
        if condition.status == "True" and healthOf[condition.type] then
          return {status = healthOf[condition.type], message = condition.message}
        end
      end
    end
    return {status = "Progressing", message = "Copse has not yet seen this spec"}
  resource.customizations.health.tenancy.copse.dev_Subnamespace: *health
  resource.customizations.health.tenancy.copse.dev_TreeQuota: *health
  resource.customizations.health.tenancy.copse.dev_ReadinessCheck: *health
  resource.customizations.health.tenancy.copse.dev_BindingPolicy: *health
  resource.customizations.health.tenancy.copse.dev_ClusterBindingPolicy: *health

  # Required. A view can answer 503, and one list that fails stops Argo CD's cache for the whole cluster. Git never holds a view.
  resource.exclusions: |
    - apiGroups: [tenancy.copse.dev]
      kinds:
      - AppliedQuota
      - BindingResolution
      - ClusterBindingResolution
      - EffectiveHierarchyConfig
      - MyNamespace
      - NamespaceMove
      - QuotaUsage
      - ReadinessStatus
      clusters: ["*"]

  # Copse injects its CA.
  resource.customizations.ignoreDifferences.apiregistration.k8s.io_APIService: |
    jqPathExpressions:
    - select(.spec.group == "tenancy.copse.dev") | .spec.caBundle
  # Kubernetes fills in an aggregated role.
  resource.customizations.ignoreDifferences.rbac.authorization.k8s.io_ClusterRole: |
    jqPathExpressions:
    - select(.metadata.name == "copse:apiserver:types") | .rules
  # Defaults within a list show as drift. Any other value still does.
  resource.customizations.ignoreDifferences.tenancy.copse.dev_HierarchyConfig: |
    jqPathExpressions:
    - .spec.resources[]? | select(.mode == "Propagate") | .mode
    - .spec.resources[]? | select(.onConflict == "Report") | .onConflict
  resource.customizations.ignoreDifferences.tenancy.copse.dev_ReadinessCheck: |
    jqPathExpressions:
    - .spec.targets[]? | select(.minCount == 1) | .minCount
