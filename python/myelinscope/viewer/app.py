"""The routes that both review pages have, behind a token check and security headers."""

import hmac
import mimetypes
from collections.abc import Callable
from typing import Any

from flask import Blueprint, Flask, Response, render_template, request

from myelinscope.errors import MyelinscopeError, UsageError
from myelinscope.geometry.box import Box
from myelinscope.viewer.requests import Index, Request, RequestType, create_json_response, parse_request
from myelinscope.viewer.session import Session

MAX_REQUEST_BYTES = 2**18
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class UndoRequest(Request, frozen=True):
    """The index of the step to revert."""

    step: Index


class ReviewApp(Flask):
    """A WSGI application that answers only loopback requests whose path starts with `token`.

    Args:
        import_name: The module beside which the product's `static` and `templates` directories lie.
        session: The state that the routes read and change.
        token: The secret first segment of every path.
    """

    def __init__(self, import_name: str, session: Session[Any, Any], token: str) -> None:
        for mime_type, suffix in (("text/javascript", ".js"), ("text/css", ".css")):
            mimetypes.add_type(mime_type, suffix)  # The Windows registry may map them to other types.
        super().__init__(import_name, static_url_path=f"/{token}/static")
        self.config.update(TRUSTED_HOSTS=["127.0.0.1", "localhost"], MAX_CONTENT_LENGTH=MAX_REQUEST_BYTES)
        self.url_prefix = f"/{token}"
        self._session = session

        @self.before_request
        def require_token() -> Response | None:
            if hmac.compare_digest(request.path.partition("/")[2].partition("/")[0].encode(), token.encode()):
                return None
            return Response("Open the full address that `myelinscope review` printed last.", 403, mimetype="text/plain")

        @self.after_request
        def add_headers(response: Response) -> Response:
            response.headers.update(HEADERS)
            return response

        @self.errorhandler(MyelinscopeError)
        def handle_error(error: MyelinscopeError) -> Response:
            if isinstance(error, UsageError):
                return create_json_response({"error": str(error)}, 400)
            return create_json_response({"error": session.redact_message(str(error))}, 409)

        self.register_blueprint(
            Blueprint("viewer", __name__, "static", f"/{token}/viewer", template_folder="templates")
        )

        @self.get(f"/{token}/")
        def get_page() -> str:
            return render_template("index.html")

        @self.get(f"/{token}/image/<int:index>/<int:step>/<int:left>/<int:top>/<int:right>/<int:bottom>")
        def get_image(index: int, step: int, **sides: int) -> Response:
            is_lossless = "jpeg" not in request.args
            content = session.render_image(index, Box(**sides), step, is_lossless)
            return Response(content, mimetype="image/png" if is_lossless else "image/jpeg")

        self.add_command("start", Request, lambda _: session.describe())
        self.add_command("undo", UndoRequest, lambda body: session.undo(body.step))

    def add_command(self, name: str, request_type: type[RequestType], handler: Callable[[RequestType], Any]) -> None:
        """Answer POST `name` with the JSON that `handler` returns for a body of `request_type`, one at a time."""

        def handle_request() -> Response:
            body = parse_request(request_type)
            return self._session.run_serially(lambda: create_json_response(handler(body)))

        self.add_url_rule(f"{self.url_prefix}/{name}", name, handle_request, methods=["POST"])
