"""Connections to the outside: files, Kafka, Prometheus and Spark."""
