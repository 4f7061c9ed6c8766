# Example Prometheus alerting rules for charmwire. They assume that the scrape job is named "charmwire".
# Every controller reports all models, so `max` keeps three controllers from raising three alerts.
groups:
  - name: charmwire-models
    rules:
      - alert: CharmwireUnitInError
        expr: max by (model, application) (charmwire_application_units{status="error"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} units of {{ $labels.application }} in {{ $labels.model }} have a failed hook"
          description: "Run `ctl why -m {{ $labels.model }} {{ $labels.application }}`."
      - alert: CharmwireUnitBlocked
        expr: max by (model, application) (charmwire_application_units{status="blocked"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} units of {{ $labels.application }} in {{ $labels.model }} need an operator"
          description: "Run `ctl status -m {{ $labels.model }} blocked`."
      - alert: CharmwireReadinessWithdrawn
        expr: max by (model, application) (charmwire_withdrawn_units) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} units of {{ $labels.application }} in {{ $labels.model }} are not ready"
          description: "Run `ctl why -m {{ $labels.model }} {{ $labels.application }}`."
      - alert: CharmwireMachineLost
        expr: max by (model) (charmwire_lost_machines) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} machines of {{ $labels.model }} are lost"
          description: "Run `ctl status -m {{ $labels.model }} down`."
      - alert: CharmwireMachineCannotStart
        expr: max by (model) (charmwire_failed_machines) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} machines of {{ $labels.model }} cannot start"
          description: "Run `ctl status -m {{ $labels.model }} error`."
      - alert: CharmwireUnitLeftPaused
        expr: max by (model) (charmwire_paused_units) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} units of {{ $labels.model }} wait at a breakpoint"
          description: "Run `ctl status -m {{ $labels.model }} paused`."
  - name: charmwire-controllers
    rules:
      - alert: CharmwireControllerDown
        expr: up{job="charmwire"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The controller at {{ $labels.instance }} does not answer"
          description: "Run `ctl doctor` on its host."
      - alert: CharmwireStoreUnavailable
        expr: charmwire_store_available == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The controller at {{ $labels.instance }} cannot use its store"
          description: "Run `ctl doctor` on its host."
      - alert: CharmwireStoreSlow
        expr: histogram_quantile(0.99, rate(charmwire_store_latency_seconds_bucket[10m])) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Transactions of the controller at {{ $labels.instance }} take {{ $value | humanizeDuration }}"
          description: "Look at the store's disk."
