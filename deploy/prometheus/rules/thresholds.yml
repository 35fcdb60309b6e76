# Every limit that an alert compares with. They are series, so that dashboards can draw them too.
groups:
  - name: mainsight-thresholds
    rules:
      # The age of a network's latest frame. For a network with a pace of its own, add a rule with its `domain`
      # and `network`, such as one that is read every six hours.
      - record: mainsight:stale_after:seconds
        labels: {domain: water}
        expr: 6 * 3600 # an hourly frame that lacks a sensor is held for four hours
      - record: mainsight:stale_after:seconds
        labels: {domain: power}
        expr: "30"

      - record: mainsight:most_lag:messages
        expr: "2000" # about a minute of a PMU stream, or a day of 20 loggers

      - record: mainsight:oldest_checkpoint:seconds
        expr: "300" # 30 checkpoints at the default pace

      - record: mainsight:most_faulty_sensors:ratio
        expr: "0.25" # so many at once point to a shared cause

      - record: mainsight:most_rejected_messages:per_hour
        expr: "10" # a few late or repeated messages are usual
