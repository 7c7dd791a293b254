"""Crops that are cut from a shared region, and the int8 graph, against the whole float32 graph on each crop."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from myelinscope.culture import crops, unet
from myelinscope.culture.methods import load_method, resolve_groups
from myelinscope.culture.model.loading import open_culture_model
from myelinscope.culture.preprocessing import preprocess_well
from myelinscope.culture.settings import SheathSettings
from myelinscope.culture.simulation.well import simulate_culture
from myelinscope.models.manifest import GRAPH
from myelinscope.models.runtime import compile_graph

SETTINGS = SheathSettings()


@pytest.fixture(scope="module")
def preprocessed():
    culture = simulate_culture(3, (250, 300), 90, 70, roughness=0.4)
    return preprocess_well(culture.marker, culture.nuclei, (culture.pixel_size_um,) * 2, SETTINGS)


def measure_lengths(well, marker, groups, method):
    segments = [crops.segment_cells(well, marker, group, method, SETTINGS) for group in groups]
    return [sum(cell.lengths_um) for cell in resolve_groups(well, segments, SETTINGS).cells]


def test_shared_features_match_whole_graph_on_separate_crops(preprocessed):
    well, marker = preprocessed
    method = load_method(SETTINGS)
    graph = compile_graph(open_culture_model().directory / GRAPH, reduced_precision=False)
    reference = replace(method, predict=partial(unet._predict_whole_crop, graph), encode=lambda crop: ())
    expected = measure_lengths(well, marker, well.candidates[:, None], reference)
    assert np.count_nonzero(expected) >= 3
    assert measure_lengths(well, marker, [well.candidates], method) == pytest.approx(expected, rel=0.03)


def test_groups_partition_candidates_within_size_limit(preprocessed, monkeypatch):
    well, _ = preprocessed
    monkeypatch.setattr(crops, "MAX_GROUP_SIZE_UM", (100, 100))
    groups = crops.group_candidates(well)
    assert len(groups) > 3
    assert sorted(np.concatenate(groups)) == sorted(well.candidates)
    assert all(np.ptp(well.centers[group], axis=0).max() < 100 * np.sqrt(2) for group in groups)
