"""What may become of a stored day, in plain Python. A day's rows are a Counter of (id, amount)."""

from collections import Counter

FEED, HISTORY, STEP = NODES = ("raw.orders", "orders_history", "doubled")
REGIONS = {"eu": 100, "jp": 200}  # each with the first of its ids


def rows_in(texts):
    """The rows of a day's files. Files with the same bytes count once."""
    lines = (line for text in set(texts) for line in text.splitlines()[1:])
    return Counter(tuple(map(int, line.split(","))) for line in lines)


def days_of(node, table):
    """A table's rows by day. The step's amounts are halved again, so that all nodes can be compared."""
    days = {}
    if node == HISTORY:
        for time in {row[end] for row in table for end in ("dbt_valid_from", "dbt_valid_to")} - {None}:
            standing = (row for row in table if row["dbt_valid_from"] <= time < (row["dbt_valid_to"] or time.max))
            days[time.day] = Counter((row["id"], row.get("total") or row.get("amount")) for row in standing)
        return days
    for row in table:
        # A feed has one of the two names, since a rename must not split the values.
        [amount] = [row["twice"] / 2] if node == STEP else [row[name] for name in ("amount", "total") if name in row]
        days.setdefault(row["_day"].day, Counter())[row["id"], amount] += 1
    return days


def loses_data(node, stored, rows):
    """Whether these rows must wait to be accepted before they replace a stored day."""
    if node == STEP:
        return not rows
    fewer = stored.total() - rows.total()
    lacks_a_file = node == FEED and {key // 100 for key, _ in stored} > {key // 100 for key, _ in rows}
    return rows < stored or lacks_a_file or (fewer >= 10 and fewer > stored.total() / 10)


def check_run(before, after, delivered, accepted):
    """Every day is as it was, or is its input. That input lost nothing, or is one of the `accepted` (day, rows)."""
    for node in NODES:
        inputs = delivered if node == FEED else after[FEED]
        for day in sorted({*before[node], *after[node]}):
            old, new = before[node].get(day, Counter()), after[node].get(day, Counter())
            if new != old:
                what = f"{node}, day {day}, lost {dict(old - new)} and gained {dict(new - old)}"
                assert new == inputs.get(day, Counter()), f"{what}, which is not its input"
                assert not loses_data(node, old, new) or (day, new) in accepted, f"{what}, and nobody accepted that"
                # A raw day that was purged comes back as a new day, so the feed has compared it with nothing.
                if node == STEP and day not in before[FEED]:
                    assert not loses_data(FEED, old, new) or (day, new) in accepted, f"{what}, from a partial input"
