# A company under HNC, as it would be kept in Git.
apiVersion: hnc.x-k8s.io/v1alpha2
kind: HNCConfiguration
metadata:
  name: config
spec:
  resources:
  - group: networking.k8s.io
    resource: networkpolicies
  - resource: secrets
    mode: AllowPropagate
---
apiVersion: v1
kind: Namespace
metadata:
  name: acme
  labels:
    cost-centre: "0042"
  annotations:
    example.com/owner: Zoë
---
apiVersion: hnc.x-k8s.io/v1alpha2
kind: HierarchyConfiguration
metadata:
  name: hierarchy
  namespace: acme
spec:
  labels:
  - key: tier
    value: gold
---
apiVersion: hnc.x-k8s.io/v1alpha2
kind: HierarchyConfiguration
metadata:
  name: hierarchy
  namespace: team-a
spec:
  parent: acme
  allowCascadingDeletion: true
---
apiVersion: hnc.x-k8s.io/v1alpha2
kind: SubnamespaceAnchor
metadata:
  name: shop
  namespace: team-a
spec:
  labels:
  - key: env
    value: prod
---
apiVersion: hnc.x-k8s.io/v1alpha2
kind: HierarchicalResourceQuota
metadata:
  name: budget
  namespace: acme
spec:
  hard:
    pods: 10
    requests.memory: 8Gi
