# Example alert rules for Prometheus. Adjust the thresholds to your own runs.
#
# Every daemon reports the values of the whole store, so the rules take the `max` over daemons and
# never their sum. `promtool test rules alerts.test.yml` runs the tests of these rules.
groups:
  - name: ropewalk
    rules:
      - alert: RopewalkNoDaemon
        expr: absent(ropewalk_daemons > 0)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No Ropewalk daemon is running, or none can be scraped.

      # A pause explains the wait, and has an alert of its own.
      - alert: RopewalkQueueStalled
        expr: |
          max by (tenant) (ropewalk_queue_age_seconds) > 3600
          unless on () max(ropewalk_queue_paused) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A run of {{ $labels.tenant }} has been waiting in the queue for over an hour.

      - alert: RopewalkQueueLeftPaused
        expr: max(ropewalk_queue_paused) == 1
        for: 2h
        labels:
          severity: warning
        annotations:
          summary: The queue has been paused for two hours.

      - alert: RopewalkRunSetAside
        expr: max by (tenant) (ropewalk_queue_runs{state="set_aside"}) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A run of {{ $labels.tenant }} is set aside until someone resumes it.

      - alert: RopewalkSlowToVerify
        expr: |
          histogram_quantile(0.9,
            max by (tenant, le) (rate(ropewalk_time_to_verified_seconds_bucket[6h]))
          ) > 3600
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Over a tenth of the verified runs of {{ $labels.tenant }} took more than an hour.

      - alert: RopewalkExpensiveToVerify
        expr: |
          histogram_quantile(0.9,
            max by (tenant, le) (rate(ropewalk_cost_to_verified_usd_bucket[6h]))
          ) > 10
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Over a tenth of the verified runs of {{ $labels.tenant }} cost more than $10.

      # Fewer than ten runs are too few to judge.
      - alert: RopewalkFrequentInterventions
        expr: |
          sum by (tenant) (max by (tenant, kind) (increase(ropewalk_interventions_total[6h])))
          /
          (sum by (tenant) (max by (tenant, verdict) (increase(ropewalk_runs_finished_total[6h]))) >= 10)
          > 0.5
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: People step in more than once for every two runs of {{ $labels.tenant }}.

      - alert: RopewalkFrequentRecoveries
        expr: sum(max by (tenant) (increase(ropewalk_recoveries_total[1h]))) > 10
        labels:
          severity: warning
        annotations:
          summary: Over ten runs were taken over from dead daemons in the last hour.

      - alert: RopewalkUncertainDelivery
        expr: max by (tenant) (increase(ropewalk_uncertain_deliveries_total[1h])) > 0
        labels:
          severity: warning
        annotations:
          summary: It is uncertain whether a run of {{ $labels.tenant }} has a pull request.

      - alert: RopewalkAutomaticRollback
        expr: max(increase(ropewalk_rollbacks_total{kind="automatic"}[1h])) > 0
        labels:
          severity: warning
        annotations:
          summary: A released bundle of settings was quarantined.
