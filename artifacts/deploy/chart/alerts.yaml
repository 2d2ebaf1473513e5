# A plain Prometheus rule file. It expects the jobs copse and copse-etcd, and Copse scraped with honor_labels.
# Every replica reports the same quotas, trees and views, hence max.
groups:
- name: copse-server
  rules:
  - alert: CopseDown
    expr: absent(up{job="copse"} == 1)
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: No replica of Copse answers.
      description: What a Strict quota limits cannot be created, and no namespace finishes deleting. The emergency exit is kubectl delete apiservice v1alpha1.tenancy.copse.dev.
  - alert: CopseReplicaDown
    expr: up{job="copse"} == 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: A replica of Copse does not answer.
      description: "{{ $labels.instance }} cannot be scraped. See its pod's events and log, and that Prometheus may get /metrics."
  - alert: CopseHasNoLeader
    expr: max(copse_leader) == 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: No replica of Copse leads.
      description: Copies, labels and statuses are not written, so revoked access stays in force below. See the Lease copse and the replicas' logs.
  - alert: CopseStoreLost
    expr: max(copse_store_lost) == 1
    labels: {severity: critical}
    annotations:
      summary: Copse's store was wiped, replaced or set back.
      description: Growth is refused until an admin brings the store back, or accepts the loss on the ConfigMap copse-store.
  - alert: CopseEtcdUnreachable
    expr: copse_etcd_reachable == 0
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: Copse cannot reach its etcd.
      description: "{{ $labels.instance }} refuses growth under Strict quotas. Check the members, their volumes and the client certificate."
  - alert: CopseEtcdMemberDown
    expr: up{job="copse-etcd"} == 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: A member of Copse's etcd does not answer.
      description: "{{ $labels.instance }} is down. If a second member goes, growth under Strict quotas is refused."
  - alert: CopseEtcdAlmostFull
    expr: max(copse_etcd_bytes{state="Allocated"} / ignoring (state) copse_etcd_bytes{state="Limit"}) > 0.75
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Copse's etcd nears its size limit.
      description: "It has {{ $value | humanizePercentage }} of the size at which it refuses every write. kubectl copse doctor says how to make room."
  - alert: CopseEtcdFull
    expr: max(copse_etcd_full) == 1
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: Copse's etcd is full.
      description: It takes only deletes, so growth under Strict quotas is refused. kubectl copse doctor says what to run.
  - alert: CopseEtcdRefusesWrites
    expr: copse_etcd_writable == 0 and copse_etcd_reachable == 1 and copse_etcd_full == 0
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: Copse's etcd answers reads, and takes no writes.
      description: "{{ $labels.instance }} refuses growth under Strict quotas. kubectl copse doctor gives etcd's error."
  - alert: CopseCountsNotFollowing
    expr: copse_counts_following == 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: The counts of quotas do not follow the cluster.
      description: "{{ $labels.instance }} cannot keep them up to date, or cannot tell whether the cluster's etcd was restored. kubectl copse doctor says why."
  - alert: CopseRegistrationContested
    expr: max by (kind, name) (copse_registration_contested) == 1
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: Something else keeps changing Copse's webhooks or admission policies.
      description: "{{ $labels.kind }} {{ $labels.name }} does not stay as Copse writes it, so writes may get past its guards. kubectl copse doctor says what differs."
  - alert: CopseHostRestored
    expr: time() - max(copse_host_restore_timestamp_seconds) < 3600
    labels: {severity: info}
    annotations:
      summary: The cluster's etcd may have been restored, and Copse has counted again.
      description: Copse's own objects were not set back with it. kubectl get subnamespaces -A shows those whose namespace is missing.
  - alert: CopseStoreNearItsCap
    expr: max(copse_stored_bytes) / max(copse_stored_cap_bytes) > 0.8
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Copse's objects near the cap on all trees together.
      description: "They take {{ $value | humanizePercentage }} of it, so every tree has less room. copse_tree_stored_bytes shows who holds them. Delete some, or raise caps.storeSize along with etcd's size and Copse's memory."
  - alert: CopseTreeNearItsCap
    expr: max by (root) (copse_tree_stored_bytes) / max by (root) (copse_tree_stored_cap_bytes) > 0.9
    for: 15m
    labels: {severity: info}
    annotations:
      summary: A tree has used most of its room in Copse's store.
      description: "The tree of {{ $labels.root }} is at {{ $value | humanizePercentage }}. When it is full, none of Copse's objects can be created there. Delete some, or raise caps.treeSize."
  - alert: CopseCapKeepsRefusing
    expr: sum by (cap) (rate(copse_cap_refusals_total[10m])) > 0
    for: 30m
    labels: {severity: info}
    annotations:
      summary: A cap keeps turning requests away.
      description: "The cap {{ $labels.cap }} has refused requests for half an hour. Each refusal names its cure, and docs/reference/caps.md lists the settings."
  - alert: CopseCertificateExpiring
    expr: copse_certificate_expiry_timestamp_seconds - time() < 14 * 86400
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Copse's serving certificate has not been renewed.
      description: "{{ $labels.instance }} serves one that ends within 14 days. kube-apiserver will then treat Copse as down."
  - alert: CopseMetricsDropped
    expr: max(copse_metrics_dropped_series) > 0
    for: 1h
    labels: {severity: info}
    annotations:
      summary: Copse leaves series out of its metrics.
      description: "{{ $value }} series are past the cap, and no alert covers them. kubectl get quotausages -A has every figure."

- name: copse-admission
  rules:
  - alert: CopseQuotaNotEnforced
    # The other reasons, such as a target that is missing, are for the quota's author to mend.
    expr: max by (namespace, quota, reason) (copse_quota_not_enforced{reason=~"Counting|Measuring|WebhookPending|WriteFailed|TooManyTypes"})
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: A Strict quota is not in force.
      description: "{{ $labels.namespace }}/{{ $labels.quota }} has the reason {{ $labels.reason }}. kubectl copse doctor names the writes that escape it."
  - alert: CopseAdmissionUndecided
    expr: |
      sum by (webhook) (rate(copse_admission_duration_seconds_count{result="undecided"}[5m]))
        / sum by (webhook) (rate(copse_admission_duration_seconds_count[5m])) > 0.05
    for: 10m
    labels: {severity: critical}
    annotations:
      summary: Copse turns writes away without a verdict.
      description: "{{ $value | humanizePercentage }} of the {{ $labels.webhook }} webhook's reviews get none. Check Copse's etcd, its watches and its CPU."
  - alert: CopseAdmissionSlow
    expr: histogram_quantile(0.99, sum by (webhook, le) (rate(copse_admission_duration_seconds_bucket[5m]))) > 1
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Copse slows writes down.
      description: "One in a hundred of the {{ $labels.webhook }} webhook's reviews takes {{ $value | humanizeDuration }} or more, of the 10 s allowed. Check the disk of Copse's etcd."
  - alert: CopseLedgerErrors
    expr: sum(rate(copse_ledger_commits_total{result="error"}[5m])) / sum(rate(copse_ledger_commits_total[5m])) > 0.05
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: Writes to the quota ledger fail.
      description: "{{ $value | humanizePercentage }} of the commits fail. Check whether Copse's etcd is full or has lost its quorum."
  - alert: CopseLedgerContended
    expr: |
      sum(rate(copse_ledger_commits_total{result="conflict"}[5m])) / sum(rate(copse_ledger_commits_total[5m])) > 0.75
        and sum(rate(copse_ledger_commits_total[5m])) > 1
    for: 15m
    labels: {severity: info}
    annotations:
      summary: Replicas keep clashing on the quota ledger.
      description: "{{ $value | humanizePercentage }} of the commits are decided again. No limit is at risk, but writes wait, and more replicas would not help."

- name: copse-trees
  rules:
  - alert: CopsePropagationStuck
    expr: max(copse_propagation_oldest_pending_seconds) > 300
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: A change has not reached a namespace.
      description: "It has waited {{ $value | humanizeDuration }}. kubectl get ehc -A shows the namespaces that are not Ready, and why."
  - alert: CopsePropagationSlow
    expr: histogram_quantile(0.99, sum by (le) (rate(copse_propagation_lag_seconds_bucket[10m]))) > 10
    for: 30m
    labels: {severity: info}
    annotations:
      summary: Changes flow down slowly.
      description: "One in a hundred takes {{ $value | humanizeDuration }} or more. Check the leader's CPU, and whether kube-apiserver throttles Copse."
  - alert: CopseWatchDown
    # A tenant may name a type before its CRD is installed.
    expr: max by (resource, reason) (copse_watch_down{reason!="TypeNotFound"}) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: Copse cannot watch a type.
      description: "{{ $labels.resource }} ({{ $labels.reason }}) is not copied, and a Strict quota on it may refuse creates. The condition of whatever names it gives the cure."
  - alert: CopseWatchesLoading
    expr: copse_watches{state="Loading"} > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Copse is still reading a type.
      description: "{{ $labels.instance }} has not finished a list, and answers 503 for the views that need it."
  - alert: CopseTreeBroken
    expr: max by (state) (copse_tree_namespaces{state=~"ParentMissing|InCycle|TooDeep"}) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Namespaces are cut off from their tree.
      description: "{{ $value }} are {{ $labels.state }}. Their copies are not kept in step, and their usage may not grow. kubectl get ehc -A shows which."
  - alert: CopseTreeDeletionStuck
    expr: max(copse_tree_namespaces{state="AncestorTerminating"}) > 0
    for: 1h
    labels: {severity: warning}
    annotations:
      summary: The deletion of a subtree does not finish.
      description: "{{ $value }} namespaces lie below one that is being deleted. Look for finalizers in them."
  - alert: CopseViewsStalled
    expr: max by (kind) (copse_views{condition="Stalled"}) > 0
    for: 1h
    labels: {severity: info}
    annotations:
      summary: Some of Copse's objects wait for someone to act.
      description: "{{ $value }} of kind {{ $labels.kind }} are Stalled. Each one's condition says what to do."

- name: copse-quotas
  rules:
  - alert: CopseQuotaAlmostFull
    expr: |
      max by (namespace, quota, resource) (copse_quota_used + copse_quota_reserved)
        / max by (namespace, quota, resource) (copse_quota_hard > 0) > 0.9 <= 1
    for: 15m
    labels: {severity: info}
    annotations:
      summary: A tree has used most of its budget.
      description: "{{ $labels.namespace }}/{{ $labels.quota }} is at {{ $value | humanizePercentage }} of its {{ $labels.resource }}."
  - alert: CopseQuotaExceeded
    expr: max by (namespace, quota, resource) (copse_quota_used) > max by (namespace, quota, resource) (copse_quota_hard)
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: A tree is over its budget.
      description: "{{ $labels.namespace }}/{{ $labels.quota }} is past its limit on {{ $labels.resource }}, as after a lowered limit, a move, or under Warn or BestEffort."
