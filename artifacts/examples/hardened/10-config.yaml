# The files in this folder set up a tree for tenants who do not trust each other. docs/admin/harden.md has the steps.
# A cluster has only one HierarchyConfig. If you already use one, add these entries to it instead of applying this file.
apiVersion: tenancy.copse.dev/v1alpha1
kind: HierarchyConfig
metadata: {name: config}
spec:
  # With Overwrite, a copy replaces a tenant's object of the same name, so a tenant cannot keep a policy out.
  resources:
  - {group: networking.k8s.io, resource: networkpolicies, mode: Propagate, onConflict: Overwrite}
  - {resource: limitranges, mode: Propagate, onConflict: Overwrite}
  inheritLabels: ["pod-security.kubernetes.io/*"]
