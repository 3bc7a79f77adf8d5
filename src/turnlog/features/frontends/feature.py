"""Registers the routes for the AI SDK and AG-UI."""

from fastapi import APIRouter

from turnlog.core.feature import Feature
from turnlog.features.frontends.ag_ui.routes import router as ag_ui_router
from turnlog.features.frontends.ai_sdk.routes import router as ai_sdk_router


class FrontendsFeature(Feature):
    def routers(self) -> list[APIRouter]:
        return [ai_sdk_router, ag_ui_router]
