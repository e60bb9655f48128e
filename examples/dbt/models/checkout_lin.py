"""Lin's estimator with a category, which SQL does not solve. It reads the moments, never the units."""

import cuped_sql as cs


def model(dbt, session):
    experiment = cs.Experiment(
        name="checkout",
        source="checkout_units",
        variant="variant",
        control="control",
        metrics={"revenue": cs.Metric(covariates=["pre_revenue", {"category": "country"}])},
        estimator="lin",
    )
    rows = dbt.ref("checkout_moments").fetchall()
    if not rows:  # as under dbt build --empty. At any other time, the tests on checkout_units have failed.
        return cs.Results(experiment, [], []).to_arrow()
    return cs.from_moments(experiment, rows).to_arrow()
