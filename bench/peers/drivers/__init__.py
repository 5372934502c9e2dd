"""Programs around the peers that are Python libraries. Each runs in its peer's virtualenv, and has a `main`."""

COST_FILE = "cost.json"
