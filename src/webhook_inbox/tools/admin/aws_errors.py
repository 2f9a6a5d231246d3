"""Explains an error from AWS or its SDK in one line that names the cause and the fix."""

from botocore import exceptions

from webhook_inbox.aws.clients import error_code
from webhook_inbox.aws.dynamodb.table import TableBusy

_SIGN_IN = "Sign in again (`aws sso login` or `aws configure`), or name another --profile."
_DENIED = ("AccessDenied", "AccessDeniedException", "AuthorizationError", "UnauthorizedOperation")
_BAD_CREDENTIALS = (
    "ExpiredToken",
    "ExpiredTokenException",
    "InvalidClientTokenId",
    "InvalidAccessKeyId",
    "UnrecognizedClientException",
    "SignatureDoesNotMatch",
    "InvalidSignatureException",
)
_MISSING = ("ResourceNotFoundException", "NoSuchBucket", "NotFound")
_STALE_SESSION = (exceptions.SSOError, exceptions.TokenRetrievalError, exceptions.CredentialRetrievalError)


def is_denial(error: Exception) -> bool:
    return error_code(error) in _DENIED


def explain(error: Exception) -> str:
    if isinstance(error, exceptions.ClientError):
        return _refusal(error)
    if isinstance(error, exceptions.NoCredentialsError | exceptions.PartialCredentialsError):
        return "No AWS credentials. Run `aws configure`, name a --profile, or add --local for `inbox dev`."
    if isinstance(error, exceptions.NoRegionError):
        return "No AWS region. Add `region` beside stack_name in samconfig.toml, or pass --region."
    if isinstance(error, exceptions.ProfileNotFound):
        return f"{error}. `aws configure list-profiles` shows those that exist."
    if isinstance(error, _STALE_SESSION):
        return f"Your AWS session cannot be renewed. {_SIGN_IN}"
    if isinstance(error, TableBusy):
        return str(error)
    said = _one_line(str(error))
    if isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError):
        return f"{said}. Check the network, the region and AWS_ENDPOINT_URL, and try again."
    return f"{said}. Check your AWS settings, and try again."


def _refusal(error: exceptions.ClientError) -> str:
    code, operation = error_code(error), error.operation_name
    if is_denial(error):
        return (
            f"These credentials may not call {operation}. Attach the policy in the stack's output "
            "OperatorPolicy, or name another --profile."
        )
    if code in _BAD_CREDENTIALS:
        return f"AWS does not accept these credentials ({code}). {_SIGN_IN}"
    fix = "Part of the stack is missing: run `sam deploy`." if code in _MISSING else "Try again."
    said = _one_line(error.response.get("Error", {}).get("Message") or "no reason given")
    return f"AWS refused {operation} with {code}: {said}. {fix}"


def _one_line(text: str) -> str:
    return " ".join(text.split()).rstrip(".")
