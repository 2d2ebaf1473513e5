# Argo CD's settings for Copse. docs/admin/gitops.md says how to merge them into your argocd-cm.
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
  namespace: argocd
  labels: {app.kubernetes.io/name: argocd-cm, app.kubernetes.io/part-of: argocd}
data:
  # Health checks: the conditions Ready, Reconciling and Stalled become Healthy, Progressing and Degraded.
  # Every kind that you write has these three conditions, so they share one script.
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

  # Required. These read-only views can answer 503, and one failed list stops Argo CD's cache for the whole cluster.
  # Keep clusters: ["*"]. Argo CD matches that field against the address that it dials, such as
  # https://10.96.0.1:443, and not against the cluster's name.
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

  # Copse writes the CA bundle of its own APIService.
  resource.customizations.ignoreDifferences.apiregistration.k8s.io_APIService: |
    jqPathExpressions:
    - select(.spec.group == "tenancy.copse.dev") | .spec.caBundle
  # Kubernetes fills in the rules of an aggregated ClusterRole.
  resource.customizations.ignoreDifferences.rbac.authorization.k8s.io_ClusterRole: |
    jqPathExpressions:
    - select(.metadata.name == "copse:apiserver:types") | .rules
  # Without these rules, the defaults that Copse fills in inside a list would show as drift. Other values are still compared.
  resource.customizations.ignoreDifferences.tenancy.copse.dev_HierarchyConfig: |
    jqPathExpressions:
    - .spec.resources[]? | select(.mode == "Propagate") | .mode
    - .spec.resources[]? | select(.onConflict == "Report") | .onConflict
  resource.customizations.ignoreDifferences.tenancy.copse.dev_ReadinessCheck: |
    jqPathExpressions:
    - .spec.targets[]? | select(.minCount == 1) | .minCount
