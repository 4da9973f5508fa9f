# Every replica reports the same figures for a slot, so those take `max`. What happens to requests
# is each replica's own. docs/monitoring.md says what to do about each alert.
groups:
  - name: sortucb
    rules:
      - record: slot:sortucb_impressions:increase15m
        expr: max by (job, slot) (increase(sortucb_impressions_total[15m]))
      - record: slot:sortucb_clicks:increase15m
        expr: max by (job, slot) (increase(sortucb_clicks_total[15m]))
      # The clicks that those impressions would get at the slot's CTR to date. The floor is for a
      # slot that has never had a click.
      - record: slot:sortucb_clicks:expected15m
        expr: |
          slot:sortucb_impressions:increase15m * clamp_min(max by (job, slot) (sortucb_ctr), 0.0001)

      - alert: SortucbFeedbackStopped
        expr: slot:sortucb_clicks:expected15m > 20 and slot:sortucb_clicks:increase15m == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Slot {{ $labels.slot }} serves ads, and no clicks are reported.

      - alert: SortucbCtrCollapsed
        expr: |
          slot:sortucb_clicks:expected15m > 50
          and (slot:sortucb_clicks:increase15m > 0) < slot:sortucb_clicks:expected15m / 2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The CTR of slot {{ $labels.slot }} is under half of its usual.

      - alert: SortucbTreatmentWorse
        expr: |
          min by (job, slot) (sortucb_experiment_verdict) < 0
          and max by (job, slot) (delta(sortucb_experiment_decisions{group="treatment"}[1h])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Slot {{ $labels.slot }} earns significantly less per request than its baseline.

      - alert: SortucbServingDegraded
        expr: |
          rate(sortucb_degraded_answers_total[5m])
          / ignoring (route) rate(sortucb_request_duration_seconds_count{route="/select"}[5m])
          > 0.01
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Over 1% of the pages from {{ $labels.instance }} are degraded.

      - alert: SortucbDecisionsDropped
        expr: increase(sortucb_dropped_decisions_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: Decisions that {{ $labels.instance }} served will never be stored.

      - alert: SortucbArchiveLagging
        expr: max by (job) (sortucb_archive_lag_seconds) > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: SQL is over a minute behind Redis.

      - alert: SortucbSelectSlow
        expr: |
          histogram_quantile(
            0.99, rate(sortucb_request_duration_seconds_bucket{route="/select"}[5m])
          ) > 0.05
          and rate(sortucb_request_duration_seconds_count{route="/select"}[5m]) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The p99 of /select on {{ $labels.instance }} is over 50 ms.

      - alert: SortucbStoreDown
        expr: sortucb_store_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Store {{ $labels.store }} does not answer {{ $labels.instance }}.

      - alert: SortucbDown
        expr: up{job="sortucb"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Prometheus cannot scrape {{ $labels.instance }}.
