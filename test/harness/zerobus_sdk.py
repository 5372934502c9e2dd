"""Ingests rows with Databricks' own SDK, in a process whose only trusted CA and only endpoints are the stand-in's.

The descriptor comes from the SDK's schema tool, which reads the table from Unity Catalog.
"""

import os
import pickle
import sys
import tempfile
from pathlib import Path

from .process import run


def sdk_ingest(zerobus, table, batches, **options):
    """Send each batch, a list of dicts of protobuf values or else a lone dict, and flush. `options` are the SDK's."""
    workspace, ca_file = zerobus.workspace, str(zerobus.tls.ca_file)
    with tempfile.TemporaryDirectory() as directory:
        environment = {"PATH": os.defpath, "SSL_CERT_FILE": ca_file, "REQUESTS_CA_BUNDLE": ca_file}
        confined = {"cwd": directory, "env": environment, "timeout": 60}
        tool = [sys.executable, "-m", "zerobus.tools.generate_proto", f"--uc-endpoint={workspace.url}"]
        tool += [f"--client-id={workspace.client_id}", f"--client-secret={workspace.client_secret}"]
        run([*tool, f"--table={table}", "--proto-msg=Row", "--output=row.proto"], **confined)
        run(["protoc-c", "--descriptor_set_out=row.desc", "row.proto"], cwd=directory)
        urls, credentials = (zerobus.url, workspace.url), (workspace.client_id, workspace.client_secret)
        Path(directory, "job.pickle").write_bytes(pickle.dumps((urls, credentials, table, batches, options)))
        run([sys.executable, "-I", Path(__file__).with_name("run_zerobus_sdk.py")], **confined)
