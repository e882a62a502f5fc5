"""/docs: Swagger UI from the files of an installed package, so that it needs no internet."""

from fastapi import FastAPI
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles

_OPTIONS = {"docExpansion": "list", "filter": True, "tryItOutEnabled": True, "validatorUrl": None}
# The page is given tokens, so it may talk to this server alone, and no other page may frame it.
_POLICY = "default-src 'self' 'unsafe-inline' data: blob:; frame-ancestors 'none'"


def add_to(app: FastAPI) -> None:
    @app.get("/docs", include_in_schema=False)
    async def page() -> HTMLResponse:
        """Its links are relative, so that it also works under a proxy's prefix."""
        answer = get_swagger_ui_html(
            title="farop",
            openapi_url="openapi.json",
            swagger_js_url="docs/swagger-ui-bundle.js",
            swagger_css_url="docs/swagger-ui.css",
            swagger_favicon_url="docs/favicon.png",
            swagger_ui_parameters=_OPTIONS,
        )
        answer.headers["content-security-policy"] = _POLICY
        return answer

    app.mount("/docs", StaticFiles(packages=[("fastapi_offline", "static")]))
