"""Error responses in OpenAI's format."""

from starlette.responses import JSONResponse

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "1"},
    # The run has exhausted its retries, and a client retry would repeat every call.
    500: {"X-Should-Retry": "false"},
    502: {"X-Should-Retry": "false"},
}


class ApiError(Exception):
    def __init__(self, status: int, code: str, message: str, param: str | None = None, **extra: object) -> None:
        super().__init__(message)
        error_type = _TYPES.get(status, "invalid_request_error" if status < 500 else "server_error")
        self.status = status
        self.body = {"error": {"message": message, "type": error_type, "param": param, "code": code}, **extra}

    def to_response(self) -> JSONResponse:
        return JSONResponse(self.body, self.status, _HEADERS.get(self.status))
