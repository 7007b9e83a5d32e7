"""Google's Application Default Credentials, through google-auth."""

from typing import Any

import google.auth
from google.auth import exceptions
from google.auth.transport.requests import Request
from yarl import URL

from byref.errors import AuthError, ProviderError
from byref.models.clouds.login import Authorization, CloudCredentials, Login

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]


class GoogleCredentials:
    def __init__(self, source: Any, project: str | None) -> None:
        if not source.valid:
            source.refresh(Request())
        self.source = source
        self.project = project
        headers = {"authorization": f"Bearer {source.token}"}
        if source.quota_project_id:
            headers["x-goog-user-project"] = source.quota_project_id
        self._authorization = Authorization(headers, [source.token])

    def is_fresh(self) -> bool:
        return bool(self.source.valid)  # which ends some minutes before the token expires

    def authorize(self, url: URL, body: bytes) -> Authorization:
        return self._authorization


class GoogleLogin(Login):
    advice = "run `gcloud auth application-default login`, or check GOOGLE_APPLICATION_CREDENTIALS"

    def renew(self, old: CloudCredentials | None) -> GoogleCredentials:
        try:
            if isinstance(old, GoogleCredentials):
                return GoogleCredentials(old.source, old.project)
            return GoogleCredentials(*google.auth.default(_SCOPES))
        except Exception as error:  # a damaged file raises more than google-auth's own errors
            reason = error.args[0] if isinstance(error, exceptions.GoogleAuthError) and error.args else error
            if isinstance(error, exceptions.TransportError) or getattr(error, "retryable", False):
                raise ProviderError(f"cannot fetch Google credentials: {reason}", code="connection") from None
            raise AuthError(f"the Google credentials cannot be used: {reason}") from None
