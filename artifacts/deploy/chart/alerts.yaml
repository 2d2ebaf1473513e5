# A plain Prometheus rule file. It expects the jobs copse and copse-etcd, and Copse scraped with honor_labels.
# Every replica reports the same quotas, trees and views, so the rules use max.
groups:
- name: copse-server
  rules:
  - alert: CopseDown
    expr: absent(up{job="copse"} == 1)
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: No replica of Copse answers.
      description: Nobody can create what a Strict quota limits, and no namespace finishes deleting. See docs/admin/recover.md. To turn off all of Copse's enforcement, run kubectl delete apiservice v1alpha1.tenancy.copse.dev.
  - alert: CopseReplicaDown
    expr: up{job="copse"} == 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: A replica of Copse does not answer.
      description: "Prometheus cannot scrape {{ $labels.instance }}. Check the pod's events and log, and that Prometheus has permission to get /metrics."
  - alert: CopseHasNoLeader
    expr: max(copse_leader) == 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: Copse has no leader.
      description: Copse is not writing copies, labels or statuses, so the copies of a deleted RoleBinding still grant access. Check the Lease copse and the replicas' logs.
  - alert: CopseStoreLost
    expr: max(copse_store_lost) == 1
    labels: {severity: critical}
    annotations:
      summary: Copse's etcd has lost data.
      description: Copse refuses changes to trees and writes under Strict quotas. Bring back the original etcd or volume, or restore a backup as docs/admin/recover.md describes.
  - alert: CopseEtcdUnreachable
    expr: copse_etcd_reachable == 0
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: Copse cannot reach its etcd.
      description: "{{ $labels.instance }} refuses writes under Strict quotas. Check etcd's members, their volumes and Copse's client certificate."
  - alert: CopseEtcdMemberDown
    expr: up{job="copse-etcd"} == 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: A member of Copse's etcd does not answer.
      description: "{{ $labels.instance }} is down. If a second member fails, Copse will refuse writes under Strict quotas. Check the member's pod and volume."
  - alert: CopseEtcdAlmostFull
    expr: max(copse_etcd_bytes{state="Allocated"} / ignoring (state) copse_etcd_bytes{state="Limit"}) > 0.75
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Copse's etcd is almost full.
      description: "It is at {{ $value | humanizePercentage }} of its size limit, at which it accepts only deletes. kubectl copse doctor says how to free space."
  - alert: CopseEtcdFull
    expr: max(copse_etcd_full) == 1
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: Copse's etcd is full.
      description: It accepts only deletes, so Copse refuses writes under Strict quotas. kubectl copse doctor says what to run.
  - alert: CopseEtcdRefusesWrites
    expr: copse_etcd_writable == 0 and copse_etcd_reachable == 1 and copse_etcd_full == 0
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: Copse's etcd answers reads, but does not accept writes.
      description: "{{ $labels.instance }} refuses writes under Strict quotas. kubectl copse doctor gives etcd's error."
  - alert: CopseCountsNotFollowing
    expr: copse_counts_following == 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: Copse cannot keep quota usage up to date.
      description: "{{ $labels.instance }} cannot watch namespaces, cannot write to its etcd, or cannot tell whether the cluster's etcd was restored. kubectl copse doctor says why."
  - alert: CopseRegistrationContested
    expr: max by (kind, name) (copse_registration_contested) == 1
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: Something else keeps changing Copse's webhooks or admission policies.
      description: "{{ $labels.kind }} {{ $labels.name }} does not stay as Copse writes it, so some writes may not be checked. kubectl copse doctor says what differs."
  - alert: CopseHostRestored
    expr: time() - max(copse_host_restore_timestamp_seconds) < 3600
    labels: {severity: info}
    annotations:
      summary: The cluster's etcd may have been restored, and Copse has recounted every quota.
      description: Copse's own etcd was not restored with the cluster. kubectl get subnamespaces -A shows the Subnamespaces whose namespace is missing. See docs/admin/recover.md.
  - alert: CopseStoreNearItsCap
    expr: max(copse_stored_bytes) / max(copse_stored_cap_bytes) > 0.8
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Copse's objects have almost reached the cap on their total size.
      description: "They take {{ $value | humanizePercentage }} of the cap, so every tree has less space. copse_tree_stored_bytes shows which trees store the most. Delete some objects, or raise caps.storeSize along with etcd's size and Copse's memory."
  - alert: CopseTreeNearItsCap
    expr: max by (root) (copse_tree_stored_bytes) / max by (root) (copse_tree_stored_cap_bytes) > 0.9
    for: 15m
    labels: {severity: info}
    annotations:
      summary: A tree has used most of its space in Copse's etcd.
      description: "The tree of {{ $labels.root }} is at {{ $value | humanizePercentage }}. At 100%, nobody can create Copse's objects in that tree. Delete some objects, or raise caps.treeSize."
  - alert: CopseCapKeepsRefusing
    expr: sum by (cap) (rate(copse_cap_refusals_total[10m])) > 0
    for: 30m
    labels: {severity: info}
    annotations:
      summary: A cap keeps refusing requests.
      description: "The cap {{ $labels.cap }} has refused requests for half an hour. Each refusal says what to do, and docs/reference/caps.md lists the settings."
  - alert: CopseCertificateExpiring
    expr: copse_certificate_expiry_timestamp_seconds - time() < 14 * 86400
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Copse's serving certificate has not been renewed.
      description: "{{ $labels.instance }} serves a certificate that expires within 14 days. kube-apiserver will then treat Copse as down. Check Copse's log, or cert-manager if it issues the certificate."
  - alert: CopseMetricsDropped
    expr: max(copse_metrics_dropped_series) > 0
    for: 1h
    labels: {severity: info}
    annotations:
      summary: Copse leaves series out of its metrics.
      description: "{{ $value }} series exceed the limit of 10,000 for each gauge, so no alert covers them. kubectl get quotausages -A has every figure."

- name: copse-admission
  rules:
  - alert: CopseQuotaNotEnforced
    # The other reasons, such as a target that is missing, are for the quota's author to fix.
    expr: max by (namespace, quota, reason) (copse_quota_not_enforced{reason=~"Counting|Measuring|WebhookPending|WriteFailed|TooManyTypes"})
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: A Strict quota may not be enforced.
      description: "{{ $labels.namespace }}/{{ $labels.quota }} has the reason {{ $labels.reason }}. kubectl copse doctor names the writes that the quota does not check."
  - alert: CopseAdmissionUndecided
    expr: |
      sum by (webhook) (rate(copse_admission_duration_seconds_count{result="undecided"}[5m]))
        / sum by (webhook) (rate(copse_admission_duration_seconds_count[5m])) > 0.05
    for: 10m
    labels: {severity: critical}
    annotations:
      summary: Copse refuses writes because it cannot check them.
      description: "{{ $value | humanizePercentage }} of the {{ $labels.webhook }} webhook's reviews end with 429 or a 5xx. Check Copse's etcd, its watches and its CPU."
  - alert: CopseAdmissionSlow
    expr: histogram_quantile(0.99, sum by (webhook, le) (rate(copse_admission_duration_seconds_bucket[5m]))) > 1
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Copse slows writes down.
      description: "One in a hundred of the {{ $labels.webhook }} webhook's reviews takes {{ $value | humanizeDuration }} or more. The timeout is 10 s. Check the disk of Copse's etcd."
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
      summary: The replicas' writes to the quota ledger keep conflicting.
      description: "{{ $value | humanizePercentage }} of the commits must be retried. No limit is at risk, but writes wait, and more replicas would not help."

- name: copse-trees
  rules:
  - alert: CopsePropagationStuck
    expr: max(copse_propagation_oldest_pending_seconds) > 300
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: A change has not reached a namespace.
      description: "The change has waited {{ $value | humanizeDuration }}. kubectl get ehc -A shows the namespaces that are not Ready, and why."
  - alert: CopsePropagationSlow
    expr: histogram_quantile(0.99, sum by (le) (rate(copse_propagation_lag_seconds_bucket[10m]))) > 10
    for: 30m
    labels: {severity: info}
    annotations:
      summary: Copse writes copies slowly.
      description: "One change in a hundred takes {{ $value | humanizeDuration }} or more. Check the leader's CPU, and whether kube-apiserver throttles Copse."
  - alert: CopseWatchDown
    # A tenant may name a type before its CRD is installed.
    expr: max by (resource, reason) (copse_watch_down{reason!="TypeNotFound"}) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: Copse cannot watch a type.
      description: "{{ $labels.resource }} ({{ $labels.reason }}) is not copied, and a Strict quota on it may refuse creates. The condition of the object that names the type says what to do."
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
      description: "{{ $value }} namespaces are in the state {{ $labels.state }}. Copse does not update their copies, and refuses writes that would raise their quota usage. kubectl get ehc -A lists them."
  - alert: CopseTreeDeletionStuck
    expr: max(copse_tree_namespaces{state="AncestorTerminating"}) > 0
    for: 1h
    labels: {severity: warning}
    annotations:
      summary: The deletion of a subtree does not finish.
      description: "{{ $value }} namespaces have an ancestor that is being deleted. Look for finalizers in them."
  - alert: CopseViewsStalled
    expr: max by (kind) (copse_views{condition="Stalled"}) > 0
    for: 1h
    labels: {severity: info}
    annotations:
      summary: Some of Copse's objects wait for someone to act.
      description: "{{ $value }} objects of kind {{ $labels.kind }} are Stalled. Each object's condition says what to do."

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
      description: "{{ $labels.namespace }}/{{ $labels.quota }} is over its limit on {{ $labels.resource }}. This can happen after a limit is lowered, after a move, or with the enforcement Warn or BestEffort."
