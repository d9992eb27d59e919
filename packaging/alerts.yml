# Prometheus rules for nodes that are scraped as the job "hearth".
groups:
  - name: hearth
    rules:
      - alert: HearthNodeDown
        expr: up{job="hearth"} == 0
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.instance }} does not answer. Run hearth doctor." }
      - alert: HearthShedsRequests
        expr: rate(hearth_shed_total[5m]) > 0.1
        for: 5m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.instance }} answers 503, since no node has room. Add nodes or cores." }
      - alert: HearthAnswersWithErrors
        # Workers' own errors count, and so does the 503 of a suspended account.
        expr: sum by (instance) (rate(hearth_responses_total{class="5xx"}[5m])) / sum by (instance) (rate(hearth_responses_total[5m])) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "Over 5% of the responses of {{ $labels.instance }} are 5xx. See: hearth status" }
      - alert: HearthStoreFails
        expr: increase(hearth_store_errors_total[2m]) > 0
        for: 5m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.instance }} cannot use the store, so writes fail. Run hearth doctor." }
      - alert: HearthCertificatesEnd
        # Custom hostnames are left out, as their owners can let them lapse.
        expr: max by (source) (hearth_certificates_ending{source!="custom_hostname"}) > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          {
            summary: "A certificate from {{ $labels.source }} is near its end. Replace the file, or see: hearth cert list --failing",
          }
      - alert: HearthCannotReachPeers
        expr: rate(hearth_send_failures_total[5m]) > 0.1
        for: 5m
        labels: { severity: warning }
        annotations:
          { summary: "{{ $labels.instance }} cannot reach a peer that gossip holds alive. Run hearth doctor." }
      - alert: HearthStartsOften
        expr: sum(rate(hearth_start_wait_seconds_count[15m])) / sum(rate(hearth_requests_total[15m])) > 0.01 and sum(rate(hearth_evictions_total[15m])) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          { summary: "Over 1% of requests wait for a start, and instances are evicted. Raise --memory or add nodes." }
      - alert: HearthCannotFreeze
        expr: increase(hearth_freezer_failures_total[15m]) > 3
        labels: { severity: warning }
        annotations:
          {
            summary: "{{ $labels.instance }} fails to {{ $labels.step }} instances, so they start cold. Check its disk.",
          }
      - alert: HearthLowOnDisk
        expr: hearth_disk_low == 1
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.instance }} is low on disk. Free space in its --data." }
      - alert: HearthWorkersCrash
        expr: sum by (reason) (increase(hearth_crashes_total[10m])) > 10
        labels: { severity: warning }
        annotations:
          { summary: "Instances keep ending, for the reason {{ $labels.reason }}. The nodes' logs name the Workers." }
      - alert: HearthAlarmsAreLate
        # An alarm counts until it has finished, and may run for 15 minutes.
        expr: hearth_alarm_lateness_seconds > 16 * 60
        labels: { severity: warning }
        annotations: { summary: "An alarm at {{ $labels.instance }} is long overdue. See: hearth status" }
      - alert: HearthTicksAreLate
        expr: histogram_quantile(0.99, sum by (le) (rate(hearth_tick_lateness_seconds_bucket[15m]))) > 60
        labels: { severity: warning }
        annotations: { summary: "Over 1% of cron ticks are a minute late. Raise --memory or add nodes." }
      - alert: HearthMessagesAreLate
        expr: histogram_quantile(0.5, sum by (le) (rate(hearth_message_lateness_seconds_bucket[15m]))) > 60
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "Most queue batches wait over a minute for their consumers. See: hearth status" }
      - alert: HearthRunsOutOfDescriptors
        expr: process_open_fds{job="hearth"} / process_max_fds{job="hearth"} > 0.8
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} is near its limit of open files." }
