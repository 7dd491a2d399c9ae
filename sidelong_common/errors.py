"""Exceptions that several packages handle. This module imports nothing, so that raising one slows no start-up."""


class BackendError(Exception):
    """An external system such as the database failed. A worker logs it without a traceback, and retries."""


class UsageError(Exception):
    """Each argument is printed as one line, and the exit status is 2."""


class DuplicateIdError(UsageError):
    def __init__(self, message: str, duplicate_id: str) -> None:
        super().__init__(message)
        self.id = duplicate_id
