"""Types that several responses share."""

from msgspec import Struct


class ErrorResponse(Struct):
    error: str


class Paging(Struct):
    page: int
    pages: int
    total: int


class Origin(Struct):
    service: str | None
    agent: str | None
    agent_version: str | None
