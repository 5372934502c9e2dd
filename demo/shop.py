"""An online shop's database in Spanner, generated from a fixed seed."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from threading import Event, Thread

from cloud.spanner import COMMIT_TIMESTAMP, Spanner

CUSTOMERS = 500
ORDERS = 10_000
HISTORY = timedelta(days=30)

TOWNS = [
    ("Berlin", "DE"),
    ("Chicago", "US"),
    ("Kraków", "PL"),
    ("London", "GB"),
    ("Montréal", "CA"),
    ("München", "DE"),
    ("New York", "US"),
    ("Osaka", "JP"),
    ("Seattle", "US"),
    ("São Paulo", "BR"),
]
TRADES = ["Bakery", "Bistro", "Café", "Deli", "Espresso Bar", "Hotel", "Roastery"]
PLACES = ["Corner", "Garden", "Harbour", "Market", "Old Town", "Riverside", "Station"]
PRICES = {
    "beans": Decimal("18.50"),
    "cups": Decimal("42.00"),
    "filters": Decimal("4.95"),
    "grinder": Decimal("249.00"),
    "kettle": Decimal("64.90"),
    "scale": Decimal("37.25"),
}


class Shop:
    def __init__(self, spanner: Spanner) -> None:
        self._random = random.Random(1)
        self._last_order = 0
        customers = spanner.create_table(
            "Customers",
            {"id": "INT64 NOT NULL", "name": "STRING(100)", "city": "STRING(100)", "country": "STRING(2)"},
            key=["id"],
        )
        customers.upsert(self._customer(number) for number in range(1, CUSTOMERS + 1))
        self._orders = spanner.create_table(
            "Orders",
            {
                "id": "INT64 NOT NULL",
                "customer_id": "INT64 NOT NULL",
                "status": "STRING(20) NOT NULL",
                "items": "ARRAY<STRING(20)>",
                "total": "NUMERIC NOT NULL",
                "shipping": "JSON",
                "created_at": "TIMESTAMP NOT NULL",
                "updated_at": "TIMESTAMP NOT NULL",
            },
            key=["id"],
            commit_timestamps=["updated_at"],
        )
        now = datetime.now(UTC)
        self._orders.upsert(self._order(now, HISTORY * left / ORDERS) for left in range(ORDERS, 0, -1))

    def _customer(self, number: int) -> tuple[object, ...]:
        name = f"{self._random.choice(PLACES)} {self._random.choice(TRADES)}"
        return number, name, *self._random.choice(TOWNS)

    def _order(self, now: datetime, age: timedelta) -> dict[str, object]:
        self._last_order += 1
        items = self._random.sample(sorted(PRICES), self._random.randint(1, 3))
        return {
            "id": self._last_order,
            "customer_id": self._random.randint(1, CUSTOMERS),
            "status": "paid" if age.days < 1 else "shipped" if age.days < 4 else "delivered",
            "items": items,
            "total": sum(PRICES[item] for item in items),
            "shipping": {"express": self._random.random() < 0.2},
            "created_at": (now - age).replace(microsecond=0),
            "updated_at": COMMIT_TIMESTAMP,
        }

    def place_order(self) -> None:
        self._orders.upsert([self._order(datetime.now(UTC), timedelta())])

    def set_status(self, order: int, status: str) -> None:
        self._orders.upsert([{"id": order, "status": status, "updated_at": COMMIT_TIMESTAMP}])

    @contextmanager
    def trading(self) -> Iterator[None]:
        """Take an order every second."""
        closed = Event()

        def trade() -> None:
            while not closed.wait(1):
                self.place_order()

        Thread(target=trade).start()
        try:
            yield
        finally:
            closed.set()
