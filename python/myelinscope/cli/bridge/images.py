"""Handlers of the requests that name images. Each takes the parsed request.json, and returns the response."""

from pathlib import Path

import shapely

import myelinscope
from myelinscope.api import Results
from myelinscope.batch.runner import BatchRun
from myelinscope.batch.slide_list import SlideList, select_project_slides
from myelinscope.cli.bridge.messages import Message, report_progress
from myelinscope.cli.output import format_slide_summary, format_well_summary
from myelinscope.errors import QuPathError
from myelinscope.io.annotations import Annotation, parse_annotation
from myelinscope.qupath.commands import Transfer
from myelinscope.qupath.entries import matches_slide
from myelinscope.qupath.plan import sync_image
from myelinscope.qupath.segmentation import segment_images, segment_inside_class
from myelinscope.qupath.transaction import link_project
from myelinscope.qupath.wells import import_well_corrections, plan_well
from myelinscope.qupath_io.projects import ProjectImage
from myelinscope.qupath_io.state import ImageState
from myelinscope.results.snapshots import DataFileSnapshot, read_snapshots, record_snapshot


def handle_segment(request: Message) -> Message:
    """Segment `images`: whole, inside the features `inside`, or inside their `annotations` of `insideClass`."""
    images, errors = _parse_images(request)
    options = _get_run_options(request) | {"myelin": request["myelin"] or None}
    if class_name := request.get("insideClass"):
        slide_list = SlideList(dict(select_project_slides(list(images))))
        annotations: dict[ProjectImage | None, list[Annotation]] = {
            image: _parse_features(item["annotations"]) for image, item in images.items()
        }
        run = segment_inside_class(slide_list, annotations, class_name, request["results"], **options)
    else:
        areas = _parse_features(request.get("inside", []))
        if "inside" in request and not areas:
            raise QuPathError("No annotation that encloses an area is selected. Select one or more, and try again.")
        run = segment_images(list(images), areas, request["results"], **options)
    return _describe_run(run, errors)


def handle_sheaths(request: Message) -> Message:
    """Measure `images` as wells, with the fields of `SheathSettings` in `thresholds`."""
    images, errors = _parse_images(request)
    run = myelinscope.measure_sheaths(
        SlideList(dict(select_project_slides(list(images)))),
        request["results"],
        marker_channel=request["markerChannel"] or None,
        nuclei_channel=request["nucleiChannel"] or None,
        **_get_run_options(request),
        **request["thresholds"],
    )
    return _describe_run(run, errors)


def handle_match(request: Message) -> Message:
    """Return for each of `images` the name of its result, or "", and whether it was saved since its last import."""
    results = Results.open(request["results"])
    failures = results.failures
    finished = [result for name, result in results.images.items() if name not in failures]
    names = []
    unread = []
    for item in request["images"]:
        image = ProjectImage.from_builder(item["builder"])
        matches = [result for result in finished if matches_slide(image, result)]
        matches.sort(key=lambda result: result.source != image.path)
        names.append(matches[0].name if matches else "")
        current = _read_snapshot(item["place"])
        snapshots = [
            old for result in matches for old in read_snapshots(result) if current and old.matches_entry(current)
        ]
        unread.append(bool(snapshots) and current not in snapshots)
    return {"names": names, "unread": unread}


def handle_exchange(request: Message) -> Message:
    """Import the corrections in state.json into the result `slide`, and write the plan that updates the image."""
    results = Results.open(request["results"])
    directory = Path()
    name = request["slide"]
    state = ImageState.read(directory / "state.json")
    transfer = Transfer(directory)
    notes = transfer.notes[name] = []
    snapshot = _read_snapshot(request["place"])
    if well := results.wells.get(name):
        counts = import_well_corrections(well, state, snapshot, notes)
        has_changes = plan_well(well, state, directory) is not None
        record = results.wells[name].record
        summary = format_well_summary(name, record)
    else:
        outcome = sync_image(results[name], state, request["name"], snapshot, directory, saved=False)
        counts = outcome.corrections.counts
        has_changes = outcome.changes
        notes += outcome.corrections.notes
        record = results[name].record
        summary = format_slide_summary(name, record)
    transfer.write_summary(results)
    if counts:
        transfer.decisions[name] = counts
    return {
        "summary": summary,
        "lines": [*transfer.format_lines(), *(f"Warning, {name}: {warning}" for warning in record.warnings)],
        "errors": [*transfer.failed.values()],
        "changes": has_changes,
    }


def handle_note(request: Message) -> Message:
    """Record that `slides`, by entry directory, hold no correction that the tables lack, as they are now saved."""
    results = Results.open(request["results"])
    images = results.images
    for entry_directory, name in request["slides"].items():
        if snapshot := _read_snapshot(entry_directory):
            record_snapshot(images[name], snapshot)
            link_project(snapshot.project, results)
    return {}


def handle_faults(request: Message) -> Message:
    """Return each fold and blurred area of `slide` as its name and WKT in level-0 pixels, and the measured plane."""
    segmentation = Results.open(request["results"])[request["slide"]].segmentation
    faults = [
        {"name": name.capitalize(), "wkt": part.wkt}
        for name, outline in segmentation.faults.items()
        for part in shapely.get_parts(outline)
        if part.area
    ]
    return {"faults": faults, "z": segmentation.z_plane}


def _parse_images(request: Message) -> tuple[dict[ProjectImage, Message], list[str]]:
    """Return each image that is a file with its item of the request, and an error for each other one."""
    images: dict[ProjectImage, Message] = {}
    errors = []
    for item in request["images"]:
        image = ProjectImage.from_builder(item["builder"])
        if image.path:
            images.setdefault(image, item)
        else:
            errors.append(f"{item['name']} is on a server, or is rotated or cropped by QuPath. Export it as OME-TIFF.")
    return images, errors


def _parse_features(features: list[Message]) -> list[Annotation]:
    return sorted(filter(None, map(parse_annotation, features)), key=lambda area: area.reading_order)


def _get_run_options(request: Message) -> Message:
    return {
        "model": request["model"] or None,
        "pixel_size_um": request.get("pixelSize"),
        "reset": request.get("reset", False),
        "progress": report_progress,
    }


def _describe_run(run: BatchRun, errors: list[str]) -> Message:
    return {
        "lines": run.notes,
        "errors": [*errors, *run.outcome.failed.values()],
        "any": bool(run.outcome.done or run.outcome.skipped),
    }


def _read_snapshot(entry_directory: str) -> DataFileSnapshot | None:
    """Return None for an image outside a project, whose `entry_directory` is empty."""
    return DataFileSnapshot.from_path(Path(entry_directory, "data.qpdata")) if entry_directory else None
