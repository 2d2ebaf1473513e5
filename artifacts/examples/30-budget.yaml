# One budget for the whole company.
apiVersion: tenancy.copse.dev/v1alpha1
kind: TreeQuota
metadata: {name: budget, namespace: acme}
spec:
  hard: {pods: "10", requests.cpu: "4", requests.memory: 8Gi}
---
# team-b's part of it. bob cannot raise this, but can set quotas on its children.
apiVersion: tenancy.copse.dev/v1alpha1
kind: TreeQuota
metadata: {name: share, namespace: team-b}
spec:
  hard: {pods: "4"}
---
# shop is in production. Whatever others take, it can always run 4 pods with 2 cpu. It borrows the rest while that is free.
apiVersion: tenancy.copse.dev/v1alpha1
kind: TreeQuota
metadata: {name: prod, namespace: team-a}
spec:
  target: shop
  hard: {pods: "8", requests.cpu: "4"}
  guaranteed: {pods: "4", requests.cpu: "2"}
