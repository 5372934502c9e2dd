"""A table uploaded to BigQuery for a load job, against binary COPY TO."""

from bench.paths.insert_all import InsertAll


class Load(InsertAll):
    name = "load"
    target = 1.15
