"""The services outside PostgreSQL. They speak the real protocols, over TLS, and check every token."""

import json
from contextlib import ExitStack

from cloud.auth import GoogleAuth
from cloud.bigquery import BigQuery
from cloud.spanner import Spanner
from cloud.tls import Certificates
from cloud.zerobus import Zerobus
from demo.shop import Shop
from harness import Cluster


class Stage:
    def __init__(self, stack: ExitStack, cluster: Cluster) -> None:
        self.cluster = cluster
        identity = stack.enter_context(Certificates()).trusted
        auth = stack.enter_context(GoogleAuth(identity))
        self.key_file = cluster.write_file("key.json", json.dumps(auth.service_account_key()))
        self.export = cluster.make_directory() / "orders"
        self.bigquery = stack.enter_context(BigQuery(auth, identity, project="acme"))
        self.zerobus = stack.enter_context(Zerobus(identity))
        self.spanner = stack.enter_context(Spanner(auth, identity))
        self.spanner.project, self.spanner.instance, self.spanner.database_id = "acme", "prod", "shop"
        self.shop = Shop(self.spanner)
