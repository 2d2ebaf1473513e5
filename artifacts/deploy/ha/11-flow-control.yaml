---
# Rendered from chart/templates/11-flow-control.yaml by make update.
# A tenant's request keeps its seat in kube-apiserver while it waits for Copse. If Copse's own calls
# queued for the same seats, as a ServiceAccount's do by default, each would wait for the other.
#
# A request of any priority level can wait on these calls, so they do not queue. Each is small.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {name: copse-decisions}
spec:
  matchingPrecedence: 700
  priorityLevelConfiguration: {name: exempt}
  rules:
  - subjects: [{kind: ServiceAccount, serviceAccount: {name: copse, namespace: "copse-system"}}]
    resourceRules:
    - {verbs: [get], apiGroups: ["*"], resources: ["*"], namespaces: ["*"], clusterScope: true}
    - {verbs: [create], apiGroups: [authentication.k8s.io], resources: [tokenreviews], clusterScope: true}
    - {verbs: [create], apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], clusterScope: true}
    # The leader's Lease, and the ConfigMap that Copse must have read before it admits a write.
    - {verbs: [update], apiGroups: ["", coordination.k8s.io], resources: [configmaps, leases], namespaces: ["copse-system"]}
---
# Rendered from chart/templates/11-flow-control.yaml by make update.
# Copse's lists and writes can be many or large, so they queue, in a level of their own.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {name: copse}
spec:
  matchingPrecedence: 710
  priorityLevelConfiguration: {name: copse}
  distinguisherMethod: {type: ByNamespace}
  rules:
  - subjects: [{kind: ServiceAccount, serviceAccount: {name: copse, namespace: "copse-system"}}]
    resourceRules:
    - {verbs: ["*"], apiGroups: ["*"], resources: ["*"], namespaces: ["*"], clusterScope: true}
    nonResourceRules:
    - {verbs: ["*"], nonResourceURLs: ["*"]}
---
# Rendered from chart/templates/11-flow-control.yaml by make update.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata: {name: copse}
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 30
    lendablePercent: 25
    limitResponse:
      type: Queue
      queuing: {queues: 64, handSize: 6, queueLengthLimit: 50}
