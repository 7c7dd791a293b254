"""Corrections from the review page's slide view, through to QuPath."""

import numpy as np
import pytest

import myelinscope
from myelinscope.nerve.results.directory import NerveResults
from myelinscope.nerve.review.session import NerveSession
from nerve_helpers import CIRCLE
from review_helpers import without_table_writer  # noqa: F401


@pytest.mark.usefixtures("without_table_writer")
def test_drawing_tag_ignored_area_and_region_reach_qupath(study):
    study.push()
    client = NerveSession(NerveResults(study.results), "Ada", False, []).create_app("t").test_client()

    def apply_edit(name, *strokes, **fields):
        body = {"slide": 0, "name": name, "strokes": np.array(strokes).tolist(), **fields}
        return client.post("/t/edit", json=body).json["selected"]

    x, y, radius, _ = study.rings[np.argmax(study.rings[:, 2] * (study.rings[:, 0] > 116) * (study.rings[:, 0] < 290))]
    (fiber_id,) = apply_edit("draw", *((x, y) + CIRCLE * radius * factor for factor in (1, 0.5)))
    apply_edit("tag", selected=[fiber_id], text="Onion bulb")
    apply_edit("ignore", [(0, 0), (58, 0), (58, 300), (0, 300)])
    apply_edit("region", [(0, 0), (290, 0), (290, 300), (0, 300), (0, 1)])
    myelinscope.filter_fibers(study.results)
    study.push()

    objects = study.list_objects()
    assert objects.loc[fiber_id, ["g-ratio", "Tag: Onion bulb"]].tolist() == pytest.approx([0.5, 1], abs=0.001)
    counted = study.list_cells().query("not class_name.str.startswith('Rejected')")
    assert len(counted) == ((study.rings[:, 0] > 58) & (study.rings[:, 0] < 290)).sum()
    areas_px = objects.query("is_cell == False").groupby("class_name").area_um2.sum() / (0.2 * 0.25)
    assert areas_px.to_dict() == pytest.approx({"Ignore*": 58 * 300, "Nerve region": 290 * 300}, rel=0.001)
    assert study.pull() == ({}, "")
