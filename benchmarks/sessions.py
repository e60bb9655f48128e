"""Generated event logs for a team's daily workload, in shapes that differ in how far they can be reduced."""

from dataclasses import dataclass
from datetime import date, timedelta

START, DAYS, HISTORY_DAYS = date(2026, 3, 1), 28, 56
LAST = START + timedelta(DAYS - 1)
SECOND = "interval '1 second'"


@dataclass(frozen=True)
class Shape:
    name: str
    sessions: float
    """A user's mean number in all the days. Users' rates are lognormal about it."""
    events: float
    """A session's mean number."""
    text_ids: bool = False


SHAPES = [Shape("visits", 16, 6), Shape("heavy use", 60, 12, text_ids=True), Shape("orders", 12, 1)]


def tables(engine, shape, events, experiments=20):
    """About so many events, stored in order of time. Each experiment enrols 30% of the active users,
    in the middle of a session."""
    users = int(events / shape.sessions / shape.events)
    suffix = f"{shape.name.replace(' ', '_')}_{events}"
    sessions, log, assigned = f"sessions_{suffix}", f"log_{suffix}", f"assigned_{suffix}_{experiments}"
    normal = "sqrt(-2 * ln(1 - random())) * cos(2 * pi() * random())"
    user_id = "md5(cast(id as text))" if shape.text_ids else "cast(id as bigint)"
    length = f"1 + floor(-ln(1 - random()) * {shape.events - 0.5})" if shape.events > 1 else "1"
    engine.create(
        sessions,
        f"""select user_id, cast({length} as integer) as length, timestamp '{START - timedelta(HISTORY_DAYS)}'
              + cast(random() * {(HISTORY_DAYS + DAYS) * 86400} as integer) * {SECOND} as began_at
            from (
              select {user_id} as user_id,
                cast({shape.sessions} * exp(1.2 * {normal} - 0.72) + random() - 0.5 as integer) as sessions
              from generate_series(1, {users}) as ids (id)
            ) as users, generate_series(1, sessions) as numbers (number)""",
    )
    engine.create(
        log,
        f"""select user_id, began_at + 40 * number * {SECOND} as happened_at,
              round(10000 * random()) / 100 as amount, cast(1 + floor(5 * random()) as integer) as items
            from {sessions}, generate_series(0, length - 1) as numbers (number)
            order by happened_at""",
    )
    engine.create(
        assigned,
        f"""select 'e' || number as experiment, user_id,
              case when random() < 0.5 then 'control' else 'treatment' end as variant,
              times[1 + cast(floor(least(random(), random()) * array_length(times, 1)) as integer)]
                + cast(random() * 120 as integer) * {SECOND} as assigned_at
            from (
              select user_id, array_agg(began_at order by began_at) as times
              from {sessions} where began_at >= timestamp '{START}' group by user_id
            ) as active, generate_series(1, {experiments}) as numbers (number)
            where md5(number || '/' || user_id) < '4cd'
            order by assigned_at""",
    )
    return assigned, log
