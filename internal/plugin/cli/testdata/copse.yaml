apiVersion: tenancy.copse.dev/v1alpha1
kind: HierarchyConfig
metadata:
  name: config
spec:
  hncLabels: true
  inheritLabels:
  - tier
  - env
  resources:
  - group: networking.k8s.io
    mode: Propagate
    onConflict: Report
    resource: networkpolicies
  - mode: AllowPropagate
    onConflict: Report
    resource: secrets
  tenantLabels:
  - tier
  - env
---
apiVersion: v1
kind: Namespace
metadata:
  annotations:
    example.com/owner: Zoë
  labels:
    copse.dev/parent: ""
    cost-centre: "0042"
    tier: gold
  name: acme
---
apiVersion: v1
kind: Namespace
metadata:
  annotations:
    copse.dev/allow-cascading-deletion: "true"
  labels:
    copse.dev/parent: acme
  name: team-a
---
apiVersion: tenancy.copse.dev/v1alpha1
kind: Subnamespace
metadata:
  name: shop
  namespace: team-a
spec:
  allowCascadingDeletion: true
  deletionPolicy: Delete
  labels:
    env: prod
---
apiVersion: tenancy.copse.dev/v1alpha1
kind: TreeQuota
metadata:
  name: budget
  namespace: acme
spec:
  enforcement: BestEffort
  hard:
    pods: "10"
    requests.memory: 8Gi
