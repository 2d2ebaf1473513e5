# A hardened tree: kubectl apply -f artifacts/examples/hardened
# docs/admin/harden.md explains it. A cluster has one HierarchyConfig: if yours is in use, add these entries to it, and leave this file out.
apiVersion: tenancy.copse.dev/v1alpha1
kind: HierarchyConfig
metadata: {name: config}
spec:
  # With Overwrite, a tenant cannot keep a policy out by having its own of the same name.
  resources:
  - {group: networking.k8s.io, resource: networkpolicies, mode: Propagate, onConflict: Overwrite}
  - {resource: limitranges, mode: Propagate, onConflict: Overwrite}
  inheritLabels: ["pod-security.kubernetes.io/*"]
