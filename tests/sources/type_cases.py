"""Which text fits which declared type. Every way to read a value is tested against this one table."""

from datetime import date, datetime
from decimal import Decimal

REFUSED = "refused"

CASES = {
    "integer": {
        "7": 7,
        "007": 7,
        " -7 ": -7,
        "1.0": 1,
        "1,234": 1234,
        "-1,234,567": -1234567,
        "1,000.0": 1000,
        "9223372036854775807": 2**63 - 1,
        **dict.fromkeys(["1.5", "1,23", "1,2345", "1234,567", "0,123", ",123", "1,234,", "1,,234"], REFUSED),
        **dict.fromkeys(["1,234.5", "1.0,000", "NA", "9223372036854775808"], REFUSED),
    },
    "decimal(6,2)": {
        "1.500": Decimal("1.5"),
        "1,234.56": Decimal("1234.56"),
        **dict.fromkeys(["1.505", "10000", "10,000", "1,234.567", "1,5.0"], REFUSED),
    },
    "float": {
        "0.1": 0.1,
        "1e3": 1000.0,
        "1,234.5": 1234.5,
        "9007199254740993": REFUSED,
        "1,5.0": REFUSED,
        "x": REFUSED,
    },
    "boolean": {"true": True, "FALSE": False, "2": REFUSED, "maybe": REFUSED},
    "date": {
        "2024-02-29": date(2024, 2, 29),
        "2024-02-29 00:00:00": date(2024, 2, 29),
        **dict.fromkeys(["2024-02-29 00:00:01", "2023-02-29", "03/04/2024"], REFUSED),
    },
    "timestamp": {
        "2024-01-02 03:04:05.123456": datetime(2024, 1, 2, 3, 4, 5, 123456),
        "2024-01-02 03:04:05.1234567": REFUSED,
    },
}


def by_text(cases, distinct_rows):
    """The value that each text gave, where the nth dump held only the nth text."""
    return {
        text: next((value for value, mask in distinct_rows if mask >> n & 1), REFUSED) for n, text in enumerate(cases)
    }
