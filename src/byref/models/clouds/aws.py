"""AWS credentials from botocore's chain, and requests signed with them."""

from datetime import UTC, datetime
from typing import Any

from botocore import exceptions
from botocore.auth import SIGV4_TIMESTAMP, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import RefreshableCredentials
from botocore.session import Session
from yarl import URL

from byref.errors import AuthError, ProviderError, UsageError
from byref.models.clouds.login import Authorization, CloudCredentials, Login


def region_of(profile: str | None) -> str | None:
    """The region in AWS_DEFAULT_REGION, or else that of the profile."""
    try:
        region: str | None = Session(profile=profile).get_config_variable("region")
    except exceptions.BotoCoreError as error:
        raise UsageError(f"The AWS configuration cannot be used: {error}") from None
    return region


class AwsCredentials:
    project: str | None = None

    def __init__(self, source: Any, region: str) -> None:
        self.source = source
        self._keys = source.get_frozen_credentials()  # which renews them, if that is due
        self._signer = SigV4Auth(self._keys, "bedrock", region)

    def is_fresh(self) -> bool:
        return not (isinstance(self.source, RefreshableCredentials) and self.source.refresh_needed())

    def authorize(self, url: URL, body: bytes) -> Authorization:
        """These are the steps of `SigV4Auth.add_auth`, which would write the session token to its log."""
        signer, now = self._signer, datetime.now(UTC).strftime(SIGV4_TIMESTAMP)
        headers = {"x-amz-date": now}
        if self._keys.token:
            headers["x-amz-security-token"] = self._keys.token
        request = AWSRequest("POST", str(url), headers, body)
        request.context["timestamp"] = now
        signature = signer.signature(
            signer.string_to_sign(request, signer.canonical_request(request)), request
        )
        signed = signer.signed_headers(signer.headers_to_sign(request))
        headers["authorization"] = (
            f"AWS4-HMAC-SHA256 Credential={signer.scope(request)}, SignedHeaders={signed}, "
            f"Signature={signature}"
        )
        return Authorization(headers, [*filter(None, self._keys[:3]), signature])


class AwsLogin(Login):
    advice = "run `aws sso login` or `aws configure`, or check AWS_PROFILE and the other AWS_ variables"

    def __init__(self, profile: str | None, region: str) -> None:
        super().__init__()
        self._profile, self._region = profile, region

    def renew(self, old: CloudCredentials | None) -> AwsCredentials:
        try:
            if isinstance(old, AwsCredentials):
                return AwsCredentials(old.source, self._region)
            if source := Session(profile=self._profile).get_credentials():
                return AwsCredentials(source, self._region)
        except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
            raise ProviderError(f"cannot fetch AWS credentials: {error}", code="connection") from None
        except (
            Exception
        ) as error:  # for expired ones botocore raises RuntimeError, and ValueError for bad JSON
            raise AuthError(f"the AWS credentials cannot be used: {error}") from None
        raise AuthError("there are no AWS credentials")
