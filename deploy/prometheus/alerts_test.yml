# promtool test rules alerts_test.yml
# `0+600x60` is a counter that grows by 600 a minute for an hour.
rule_files: [alerts.yml]

tests:
  - name: clicks stop on one slot, and never began on another
    interval: 1m
    input_series:
      - {series: 'sortucb_impressions_total{slot="cut"}', values: 0+600x60}
      - {series: 'sortucb_clicks_total{slot="cut"}', values: 0+30x20 600x40}
      - {series: 'sortucb_ctr{slot="cut"}', values: 0.05x60}
      - {series: 'sortucb_impressions_total{slot="unwired"}', values: 0x20 0+60000x40}
      - {series: 'sortucb_clicks_total{slot="unwired"}', values: 0x60}
      - {series: 'sortucb_ctr{slot="unwired"}', values: 0x60}
      # Too quiet for silence to mean anything.
      - {series: 'sortucb_impressions_total{slot="quiet"}', values: 0+10x60}
      - {series: 'sortucb_clicks_total{slot="quiet"}', values: 5x60}
      - {series: 'sortucb_ctr{slot="quiet"}', values: 0.05x60}
    alert_rule_test:
      - {alertname: SortucbFeedbackStopped, eval_time: 20m, exp_alerts: []}
      - alertname: SortucbFeedbackStopped
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: critical, slot: cut}
            exp_annotations: {summary: "Slot cut serves ads, and no clicks are reported."}
          - exp_labels: {severity: critical, slot: unwired}
            exp_annotations: {summary: "Slot unwired serves ads, and no clicks are reported."}
      - {alertname: SortucbCtrCollapsed, eval_time: 55m, exp_alerts: []}

  - name: the CTR falls to a fifth on one slot and by a fifth on another, as two replicas report
    interval: 1m
    input_series:
      - {series: 'sortucb_impressions_total{slot="fell", instance="a"}', values: 0+600x60}
      - {series: 'sortucb_impressions_total{slot="fell", instance="b"}', values: 0+600x60}
      - {series: 'sortucb_clicks_total{slot="fell", instance="a"}', values: 0+30x20 606+6x39}
      - {series: 'sortucb_clicks_total{slot="fell", instance="b"}', values: 0+30x20 606+6x39}
      - {series: 'sortucb_ctr{slot="fell", instance="a"}', values: 0.05x60}
      - {series: 'sortucb_ctr{slot="fell", instance="b"}', values: 0.05x60}
      - {series: 'sortucb_impressions_total{slot="dipped"}', values: 0+600x60}
      - {series: 'sortucb_clicks_total{slot="dipped"}', values: 0+30x20 624+24x39}
      - {series: 'sortucb_ctr{slot="dipped"}', values: 0.05x60}
    alert_rule_test:
      - {alertname: SortucbCtrCollapsed, eval_time: 20m, exp_alerts: []}
      - alertname: SortucbCtrCollapsed
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: warning, slot: fell}
            exp_annotations: {summary: The CTR of slot fell is under half of its usual.}
      - {alertname: SortucbFeedbackStopped, eval_time: 55m, exp_alerts: []}

  - name: one replica loses Redis and then overflows, and another has the odd degraded answer
    interval: 1m
    input_series:
      - {series: 'sortucb_request_duration_seconds_count{route="/select", instance="a"}', values: 0+6000x30}
      - {series: 'sortucb_request_duration_seconds_count{route="/select", instance="b"}', values: 0+6000x30}
      - {series: 'sortucb_degraded_answers_total{instance="a"}', values: 0x10 6000+6000x19}
      - {series: 'sortucb_degraded_answers_total{instance="b"}', values: 0+5x30}
      - {series: 'sortucb_dropped_decisions_total{instance="a"}', values: 0x25 6000+6000x4}
      - {series: 'sortucb_dropped_decisions_total{instance="b"}', values: 7x30}
      - {series: 'sortucb_store_up{store="redis", instance="a"}', values: 1x10 0x19}
      - {series: 'sortucb_store_up{store="redis", instance="b"}', values: 1x9 0 1x19}
    alert_rule_test:
      - {alertname: SortucbServingDegraded, eval_time: 10m, exp_alerts: []}
      - alertname: SortucbServingDegraded
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: Over 1% of the pages from a are degraded.}
      - {alertname: SortucbDecisionsDropped, eval_time: 20m, exp_alerts: []}
      - alertname: SortucbDecisionsDropped
        eval_time: 28m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: Decisions that a served will never be stored.}
      - {alertname: SortucbStoreDown, eval_time: 10m, exp_alerts: []}
      - alertname: SortucbStoreDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, store: redis}
            exp_annotations: {summary: Store redis does not answer a.}

  - name: the archive falls behind for a moment, and then for good
    interval: 1m
    input_series:
      - {series: 'sortucb_archive_lag_seconds{instance="a"}', values: 0 70 130 0x7 60+60x15}
      - {series: 'sortucb_archive_lag_seconds{instance="b"}', values: 0 70 130 0x7 60+60x15}
    alert_rule_test:
      - {alertname: SortucbArchiveLagging, eval_time: 2m, exp_alerts: []}
      - alertname: SortucbArchiveLagging
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: SQL is over a minute behind Redis.}

  - name: a busy replica slows down, and an idle one is slow on a handful of requests
    interval: 1m
    input_series:
      - {series: 'sortucb_request_duration_seconds_bucket{route="/select", instance="a", le="0.05"}', values: 0+1000x15 15900+900x19}
      - {series: 'sortucb_request_duration_seconds_bucket{route="/select", instance="a", le="0.1"}', values: 0+1000x35}
      - {series: 'sortucb_request_duration_seconds_bucket{route="/select", instance="a", le="+Inf"}', values: 0+1000x35}
      - {series: 'sortucb_request_duration_seconds_count{route="/select", instance="a"}', values: 0+1000x35}
      - {series: 'sortucb_request_duration_seconds_bucket{route="/select", instance="idle", le="0.05"}', values: 0x35}
      - {series: 'sortucb_request_duration_seconds_bucket{route="/select", instance="idle", le="0.1"}', values: 0+2x35}
      - {series: 'sortucb_request_duration_seconds_bucket{route="/select", instance="idle", le="+Inf"}', values: 0+2x35}
      - {series: 'sortucb_request_duration_seconds_count{route="/select", instance="idle"}', values: 0+2x35}
    alert_rule_test:
      - {alertname: SortucbSelectSlow, eval_time: 15m, exp_alerts: []}
      - alertname: SortucbSelectSlow
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, route: /select}
            exp_annotations: {summary: The p99 of /select on a is over 50 ms.}

  - name: a replica misses one scrape, and later all of them
    interval: 1m
    input_series:
      - {series: 'up{job="sortucb", instance="a"}', values: 1 0 1 1 0x5}
    alert_rule_test:
      - {alertname: SortucbDown, eval_time: 1m, exp_alerts: []}
      - alertname: SortucbDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: sortucb, instance: a}
            exp_annotations: {summary: Prometheus cannot scrape a.}

  - name: a treatment turns out worse, and another that was worse has been stopped
    interval: 1m
    input_series:
      - {series: 'sortucb_experiment_verdict{job="sortucb", slot="home"}', values: 0x9 -1x10}
      - {series: 'sortucb_experiment_decisions{job="sortucb", slot="home", group="treatment"}', values: 0+100x20}
      - {series: 'sortucb_experiment_verdict{job="sortucb", slot="stopped"}', values: -1x20}
      - {series: 'sortucb_experiment_decisions{job="sortucb", slot="stopped", group="treatment"}', values: 500x20}
    alert_rule_test:
      - {alertname: SortucbTreatmentWorse, eval_time: 9m, exp_alerts: []}
      - alertname: SortucbTreatmentWorse
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: critical, job: sortucb, slot: home}
            exp_annotations: {summary: Slot home earns significantly less per request than its baseline.}
