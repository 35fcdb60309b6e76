"""The process that runs pipelines on the partitions that its consumer group gives it."""
