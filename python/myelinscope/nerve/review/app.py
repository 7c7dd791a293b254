"""The routes of the review page for nerves."""

from typing import Annotated, Any

import msgspec
from flask import Response

from myelinscope.errors import UsageError
from myelinscope.nerve.review import gallery, recall
from myelinscope.nerve.review.audit_records import AuditKind
from myelinscope.nerve.review.audits import save_target
from myelinscope.nerve.review.editor import NerveEditor
from myelinscope.nerve.review.session import FiberRef, NerveSession
from myelinscope.viewer.app import ReviewApp
from myelinscope.viewer.requests import Index, Request

MAX_AUDIT_TARGET = 10_000


class DecisionRequest(Request, frozen=True):
    """A status, or "cleared", for some fibers."""

    fibers: list[FiberRef]
    action: str


class FilterRequest(Request, frozen=True):
    """New thresholds for all slides."""

    thresholds: dict[gallery.ThresholdName, float]


class AuditRequest(Request, frozen=True):
    """The sample size of an audit of one slide, or of all for None."""

    slide: Index | None
    kind: AuditKind
    target: Annotated[int, msgspec.Meta(ge=1, le=MAX_AUDIT_TARGET)]


def create_app(session: NerveSession, token: str) -> ReviewApp:
    """Return the application of `session`, whose paths start with `token`."""
    app = ReviewApp(__name__, session, token)
    editor = NerveEditor(session)
    editor.register_routes(app)

    def decide_fibers(body: DecisionRequest) -> dict[str, Any]:
        return session.add_step(session.set_statuses(body.fibers, body.action))

    def apply_thresholds(body: FilterRequest) -> dict[str, Any]:
        return session.add_step(session.apply_thresholds({str(key): value for key, value in body.thresholds.items()}))

    def start_audit(body: AuditRequest) -> None:
        save_target(session, session.get_slides(None if session.is_blind else body.slide), body.kind, body.target)

    app.add_command("gallery", gallery.GalleryRequest, lambda body: gallery.build_gallery(session, body))
    app.add_command("surroundings", gallery.SurroundingsRequest, lambda body: gallery.build_surroundings(session, body))
    app.add_command("decide", DecisionRequest, decide_fibers)
    app.add_command("filter", FilterRequest, apply_thresholds)
    app.add_command("audit", AuditRequest, start_audit)
    app.add_command("recall", recall.RecallRequest, lambda body: recall.build_recall_page(editor, body))
    app.add_command("field", recall.FieldRequest, lambda body: session.add_step(recall.save_field(editor, body)))

    @app.get(f"{app.url_prefix}/preview/<int:index>")
    def get_preview(index: int) -> Response:
        if session.is_blind:
            raise UsageError("A blind review shows no overview of a slide.")
        return Response(session.run_serially(lambda: session.get_image(index).preview_jpeg), mimetype="image/jpeg")

    return app
