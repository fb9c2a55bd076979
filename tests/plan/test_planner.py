"""The planner is a function of records, and needs no database."""

from dataclasses import replace

from apportion.metrics.catalogue import CLASSIFICATION
from apportion.metrics.classification import Classifier
from apportion.plan.layout import Layout
from apportion.plan.plan import Plan
from apportion.plan.planner import choose_plan
from apportion.plan.profile import Profile, Stretch
from apportion.plan.spec import EXPORT, Spec, Task

CLASSIFIER = Classifier([0, 1], binary=True)


def layout_of(*metrics):
    return Layout({}, CLASSIFIER.components(metrics), cell_keys=["y", "scored"], ranking=CLASSIFIER.ranking)


ROC_AUC = layout_of(CLASSIFICATION["roc_auc"])


def test_pieces_are_whole_chunks_that_fit_and_a_huge_chunk_is_a_piece():
    sizes = [400, 400, 400, 5_000, 100, 100]
    profile = Profile(sum(sizes), 128_000, chunks=tuple(Stretch(at, at, rows) for at, rows in enumerate(sizes)))
    pieces = choose_plan(Spec(), ROC_AUC, Task(), profile).pieces
    assert [piece[:3] for piece in pieces] == [(0, 1, 800), (2, 2, 400), (3, 3, 5_000), (4, 5, 200)]
    assert not choose_plan(Spec(), ROC_AUC, Task(EXPORT), profile).pieces


def test_a_shortcut_is_taken_only_if_every_metric_declares_that_it_may_be():
    other = replace(CLASSIFICATION["average_precision"], positives_only=False)
    assert choose_plan(Spec(), ROC_AUC, Task(), Profile()).positives_only
    assert not choose_plan(Spec(), layout_of(CLASSIFICATION["roc_auc"], other), Task(), Profile()).positives_only
    assert not choose_plan(Spec(weight="w"), ROC_AUC, Task(), Profile()).positives_only


def test_a_plan_prints_each_choice_with_its_reason():
    plan = choose_plan(Spec(), ROC_AUC, Task(), Profile(distinct_scores=0.01))
    assert "cells = labels and scores: few scores differ, so equal rows are ranked once." in repr(plan).splitlines()
    assert repr(Plan.plain()) == "The plain plan." and plan != Plan.plain()
