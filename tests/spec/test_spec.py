"""A spec is checked before any connection is made."""

import dataclasses
import math

import numpy as np
import pytest

import cuped_sql as cs
from cuped_sql import limits
from tests.support.checks import assert_says, experiment


def metric(**keys):
    return {"metrics": {"y": keys}}


def names(count):
    return [f"c{i}" for i in range(count)]


@pytest.mark.parametrize(
    ("spec", "parts"),
    [
        ({"estimater": "lin"}, ["estimater", "unknown key", 'Did you mean "estimator"?']),
        (metric(covariate=["x"]), ["metrics.y.covariate", 'Did you mean "covariates"?']),
        (metric(covariates=[{"categry": "x"}]), ["metrics.y.covariates[0]", 'Did you mean "category"?']),
        (metric(covariates=["x", 3]), ["metrics.y.covariates[1]", "3"]),
        (metric(value={"category": "x"}), ["metrics.y.value", "category"]),
        (metric(winsorize=99), ["metrics.y.winsorize", "99", "below 1"]),
        (metric(missing="skip"), ["metrics.y.missing", "skip", "drop"]),
        (metric(better="less"), ["metrics.y.better", "lower"]),
        ({"metrics": {}}, ["metrics", "at least one"]),
        ({"metrics": None}, ["metrics", "required"]),
        ({"source": None}, ["source", "required"]),
        ({"source": 5}, ["source", "5"]),
        ({"source": "select * from units"}, ["source", "query"]),
        ({"source": {"table": "a", "query": "b"}}, ["source.query"]),
        ({"control": None}, ["control", "never guessed"]),
        ({"control": ["a"]}, ["control", "['a']"]),
        ({"variant": ""}, ["variant"]),
        ({"alpha": 5}, ["alpha", "5"]),
        ({"alpha": math.nan}, ["alpha", "nan"]),
        ({"alpha": True}, ["alpha", "True"]),
        ({"planned_units": 0.5}, ["planned_units", "whole"]),
        ({"allocation": {"control": 1, "b": 0}}, ["allocation.b", "above 0"]),
        ({"allocation": {"control": 1}}, ["allocation", "every variant"]),
        ({"allocation": {0: 1, "0": 1}}, ["allocation", "twice"]),
        ({"se_type": "hc4"}, ["se_type", "hc4"]),
        ({"correction": "bonferoni"}, ["correction", "bonferroni"]),
        ({"se_type": "cr2"}, ["se_type", "cluster"]),
        ({"se_type": "hc1", "cluster": "store"}, ["se_type", "independent", "cr2"]),
        ({"estimator": "three_step", "se_type": "hc1"}, ["three_step", "hc1", "cuped"]),
        ({"estimator": "three_step", "cluster": "store"}, ["three_step", "cr2"]),
        ({"segments": ["variant"]}, ["segments[0]"]),
        ({"segments": ["a", "a"]}, ["segments[1]", "twice"]),
        ({"segments": ["all"]}, ["segments[0]", "overall"]),
    ],
    ids=str,
)
def test_a_fault_is_reported_with_its_place(spec, parts):
    with pytest.raises(cs.SpecError) as error:
        experiment(**{"source": "units"} | spec)
    assert_says(error.value, *parts)


@pytest.mark.parametrize(
    ("limit", "spec"),
    [
        (limits.METRICS, lambda count: {"metrics": dict.fromkeys(names(count))}),
        (limits.COVARIATES, lambda count: metric(covariates=names(count))),
        (limits.SEGMENTS, lambda count: {"segments": names(count)}),
        (limits.VARIANTS, lambda count: {"allocation": dict.fromkeys(names(count), 1), "control": "c0"}),
    ],
    ids=["metrics", "covariates", "segments", "allocation"],
)
def test_limits(limit, spec):
    experiment("units", **spec(limit))
    with pytest.raises(cs.SpecError, match=f"limit of {limit:,}"):
        experiment("units", **spec(limit + 1))


def test_one_error_reports_every_fault():
    with pytest.raises(cs.SpecError) as error:
        experiment("units", alpha=2, **metric(missing="skip", winsorize=0))
    places = {problem.place for problem in error.value.problems}
    assert places == {("alpha",), ("metrics", "y", "missing"), ("metrics", "y", "winsorize")}


def test_the_constructors_and_from_dict_share_one_vocabulary():
    built = cs.Experiment(
        source="units", variant="variant", control=np.int64(0), metrics={"y": cs.Metric(per="n")}
    )
    assert built == experiment({"table": "units"}, control="0", **metric(per="n"))
    assert cs.Experiment.from_dict(built.to_dict()) == built
    with pytest.raises(cs.SpecError, match="winsorize"):
        cs.Metric(winsorize=2)


def test_one_covariate_need_not_be_in_a_list():
    assert cs.Metric(covariates="pre_revenue") == cs.Metric(covariates=["pre_revenue"])


def test_a_spec_does_not_change_once_made():
    covariates = ["x"]
    made = experiment("units", **metric(covariates=covariates))
    covariates.append("z")
    assert list(made.metrics["y"].covariates) == ["x"]
    with pytest.raises(dataclasses.FrozenInstanceError):
        made.alpha = 0.5


def test_welch_with_clusters_is_cr2():
    assert experiment("units", cluster="store", se_type="welch").error_type == "cr2"
