"""The same jobs in other tools. Each function sets up, and returns the call to be timed."""

import numpy as np
import pyfixest
import statsmodels.api as sm
import tea_tasting as tt
from duckreg.estimators import DuckRegression


def tea_experiment(count, variant="variant", ratio=False):
    def metric(i):
        return (
            tt.RatioOfMeans(f"y{i}", f"y{i + 1}", f"x{i}", f"x{i + 1}")
            if ratio
            else tt.Mean(f"y{i}", f"x{i}")
        )

    return tt.Experiment({f"y{i}": metric(i) for i in range(0, count, 1 + ratio)}, variant=variant)


def tea(table, count, variant="variant", control="control", ratio=False):
    experiment = tea_experiment(count, variant, ratio)
    return lambda: experiment.analyze(table, control, all_variants=True)


def tea_loop(table, count, segment):
    """Overall, then each value of a segment."""
    experiment = tea_experiment(count)
    values = table.select(segment).distinct().execute()[segment]
    parts = [table, *(table.filter(table[segment] == value) for value in values)]
    return lambda: [experiment.analyze(part, "control") for part in parts]


def tea_checked(table, count, unit):
    analyse = tea(table, count)
    return lambda: (table[unit].nunique().execute(), analyse())


def tea_capped(engine, name, quantile):
    table = engine.ibis.table(name)

    def run():
        cap = float(table.y0.quantile(quantile).execute())
        return tea(table.mutate(y0=table.y0.clip(upper=cap)), 1)()

    return run


def tea_quantile(engine, table, level):
    """With 100 resamples in place of its 10,000. It has no covariate."""
    experiment = tt.Experiment(y0=tt.Quantile("y0", level, n_resamples=100, batch=5))
    return lambda: experiment.analyze(engine.ibis.table(table), "control")


def tea_power(table, count):
    metrics = {f"y{i}": tt.Mean(f"y{i}", f"x{i}", rel_effect_size=0.01) for i in range(count)}
    control = table.filter(table.variant == "control")
    return lambda: tt.Experiment(metrics).solve_power(control, "n_obs")


def _pull(engine, table, columns):
    treated = "case when variant = 'control' then 0 else 1 end as treated"
    return engine.frame(f"select {treated}, y0, {', '.join(columns)} from {table}")


def statsmodels(engine, table, covariates, cov_type, interact=False):
    def run():
        rows = _pull(engine, table, covariates)
        x = rows[covariates].to_numpy(float)
        x, treated = x - x.mean(0), rows[["treated"]].to_numpy()
        design = np.hstack([np.ones_like(treated), treated, x, *[treated * x] * interact])
        return sm.OLS(rows.y0.to_numpy(), design).fit(cov_type=cov_type).bse

    return run


def fixest(engine, table, absorb=None, cluster=None):
    def run():
        rows = _pull(engine, table, ["x0", absorb or cluster])
        formula = "y0 ~ treated + x0" + (f" | {absorb}" if absorb else "")
        return pyfixest.feols(formula, rows, vcov={"CRV1": cluster} if cluster else "hetero", lean=True).se()

    return run


def duckreg(engine, table):
    """It compresses by distinct covariate values, so it gets the integer pair."""
    engine.rows(
        f"create or replace view coded as select (variant <> 'control')::int treated, y1, x1 from {table}"
    )

    def run():
        model = DuckRegression(
            None, "coded", "y1 ~ treated + x1", "", 0, n_bootstraps=0, connection=engine.ibis
        )
        model.conn = engine.connection  # its route through Ibis fails on DuckDB 2.0, and is no faster
        model.fit()
        model.fit_vcov()
        return model.summary()

    return run


def floor(engine, source, count, keys="variant"):
    """The bare scan: one plain sum of each column, with no Python around it."""
    sums = ", ".join(f"sum(y{i}), sum(x{i})" for i in range(count))
    return lambda: engine.rows(f"select {keys}, {sums} from {source} group by {keys}")
