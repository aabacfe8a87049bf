# Each test has a time at which its alert must be silent, and a time at which it must fire.
rule_files:
  - alerts.yml

tests:
  - name: No daemon answers any more.
    interval: 1m
    input_series:
      - series: ropewalk_daemons
        values: 1x10 stale
    alert_rule_test:
      - { alertname: RopewalkNoDaemon, eval_time: 10m, exp_alerts: [] }
      - alertname: RopewalkNoDaemon
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: No Ropewalk daemon is running, or none can be scraped.

  - name: A long wait is an alert only once the queue is no longer paused.
    interval: 1m
    input_series:
      - series: ropewalk_queue_age_seconds{tenant="web"}
        values: 4000+60x30
      - series: ropewalk_queue_age_seconds{tenant="quiet"}
        values: 60x30
      - series: ropewalk_queue_paused
        values: 1x15 0x15
    alert_rule_test:
      - { alertname: RopewalkQueueStalled, eval_time: 15m, exp_alerts: [] }
      - alertname: RopewalkQueueStalled
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, tenant: web }
            exp_annotations:
              summary: A run of web has been waiting in the queue for over an hour.

  - name: A pause is forgotten.
    interval: 1m
    input_series:
      - series: ropewalk_queue_paused
        values: 1x130
    alert_rule_test:
      - { alertname: RopewalkQueueLeftPaused, eval_time: 1h, exp_alerts: [] }
      - alertname: RopewalkQueueLeftPaused
        eval_time: 130m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: The queue has been paused for two hours.

  - name: A run stays set aside.
    interval: 1m
    input_series:
      - series: ropewalk_queue_runs{tenant="web", state="set_aside"}
        values: 1x20
      - series: ropewalk_queue_runs{tenant="quiet", state="queued"}
        values: 5x20
    alert_rule_test:
      - { alertname: RopewalkRunSetAside, eval_time: 10m, exp_alerts: [] }
      - alertname: RopewalkRunSetAside
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, tenant: web }
            exp_annotations:
              summary: A run of web is set aside until someone resumes it.

  - name: One tenant has a slow run in five, and another has one in twenty.
    interval: 1m
    input_series:
      - series: ropewalk_time_to_verified_seconds_bucket{tenant="web", le="3600"}
        values: 0+4x60
      - series: ropewalk_time_to_verified_seconds_bucket{tenant="web", le="7200"}
        values: 0+5x60
      - series: ropewalk_time_to_verified_seconds_bucket{tenant="web", le="+Inf"}
        values: 0+5x60
      - series: ropewalk_time_to_verified_seconds_bucket{tenant="quiet", le="3600"}
        values: 0+19x60
      - series: ropewalk_time_to_verified_seconds_bucket{tenant="quiet", le="7200"}
        values: 0+20x60
      - series: ropewalk_time_to_verified_seconds_bucket{tenant="quiet", le="+Inf"}
        values: 0+20x60
    alert_rule_test:
      - { alertname: RopewalkSlowToVerify, eval_time: 10m, exp_alerts: [] }
      - alertname: RopewalkSlowToVerify
        eval_time: 1h
        exp_alerts:
          - exp_labels: { severity: warning, tenant: web }
            exp_annotations:
              summary: Over a tenth of the verified runs of web took more than an hour.

  - name: One tenant has an expensive run in five, and another has one in twenty.
    interval: 1m
    input_series:
      - series: ropewalk_cost_to_verified_usd_bucket{tenant="web", le="10"}
        values: 0+4x60
      - series: ropewalk_cost_to_verified_usd_bucket{tenant="web", le="20"}
        values: 0+5x60
      - series: ropewalk_cost_to_verified_usd_bucket{tenant="web", le="+Inf"}
        values: 0+5x60
      - series: ropewalk_cost_to_verified_usd_bucket{tenant="quiet", le="10"}
        values: 0+19x60
      - series: ropewalk_cost_to_verified_usd_bucket{tenant="quiet", le="20"}
        values: 0+20x60
      - series: ropewalk_cost_to_verified_usd_bucket{tenant="quiet", le="+Inf"}
        values: 0+20x60
    alert_rule_test:
      - { alertname: RopewalkExpensiveToVerify, eval_time: 10m, exp_alerts: [] }
      - alertname: RopewalkExpensiveToVerify
        eval_time: 1h
        exp_alerts:
          - exp_labels: { severity: warning, tenant: web }
            exp_annotations:
              summary: Over a tenth of the verified runs of web cost more than $10.

  - name: Interventions of different kinds add up, and a tenant with few runs is left out.
    interval: 1m
    input_series:
      - series: ropewalk_interventions_total{tenant="web", kind="answer"}
        values: 0+1x60
      - series: ropewalk_interventions_total{tenant="web", kind="approval"}
        values: 0+1x60
      - series: ropewalk_runs_finished_total{tenant="web", verdict="verified"}
        values: 0+3x60
      - series: ropewalk_interventions_total{tenant="quiet", kind="answer"}
        values: 0x5 2x55
      - series: ropewalk_runs_finished_total{tenant="quiet", verdict="verified"}
        values: 0x5 2x55
    alert_rule_test:
      - { alertname: RopewalkFrequentInterventions, eval_time: 10m, exp_alerts: [] }
      - alertname: RopewalkFrequentInterventions
        eval_time: 1h
        exp_alerts:
          - exp_labels: { severity: warning, tenant: web }
            exp_annotations:
              summary: People step in more than once for every two runs of web.

  - name: Two daemons that report the same eight recoveries are not counted twice.
    interval: 1m
    input_series:
      - series: ropewalk_recoveries_total{tenant="web", instance="a"}
        values: 0x10 8x20 16x20
      - series: ropewalk_recoveries_total{tenant="web", instance="b"}
        values: 0x10 8x20 16x20
    alert_rule_test:
      - { alertname: RopewalkFrequentRecoveries, eval_time: 25m, exp_alerts: [] }
      - alertname: RopewalkFrequentRecoveries
        eval_time: 45m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Over ten runs were taken over from dead daemons in the last hour.

  - name: A new uncertain delivery is an alert, and an old one is not.
    interval: 1m
    input_series:
      - series: ropewalk_uncertain_deliveries_total{tenant="web"}
        values: 3x10 4x10
    alert_rule_test:
      - { alertname: RopewalkUncertainDelivery, eval_time: 10m, exp_alerts: [] }
      - alertname: RopewalkUncertainDelivery
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, tenant: web }
            exp_annotations:
              summary: It is uncertain whether a run of web has a pull request.

  - name: A quarantine is an alert, and a rollback that a user asked for is not.
    interval: 1m
    input_series:
      - series: ropewalk_rollbacks_total{kind="manual"}
        values: 0 1x20
      - series: ropewalk_rollbacks_total{kind="automatic"}
        values: 0x10 1x10
    alert_rule_test:
      - { alertname: RopewalkAutomaticRollback, eval_time: 10m, exp_alerts: [] }
      - alertname: RopewalkAutomaticRollback
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: A released bundle of settings was quarantined.
