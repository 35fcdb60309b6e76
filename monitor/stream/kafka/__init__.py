"""The Kafka clients: Faust and aiokafka for workers, and librdkafka for administration and the tools."""
