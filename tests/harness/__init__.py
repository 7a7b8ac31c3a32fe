"""What the end-to-end and heavy tests share. The fixtures that hand these out are in conftest.py."""
from .client import Client
from .http import Request, Response, chunked, request_bytes
from .process import BAILIFF, RELEASE_BAILIFF, ROOT, Cap, bailiff, clean_environment, run
from .samples import fresh_aws_key_id, fresh_github_token, fresh_private_key
from .waiting import PATIENCE, wait_until

__all__ = [
    "BAILIFF", "PATIENCE", "RELEASE_BAILIFF", "ROOT", "Cap", "Client", "Request", "Response", "bailiff",
    "chunked", "clean_environment", "fresh_aws_key_id", "fresh_github_token", "fresh_private_key",
    "request_bytes", "run", "wait_until",
]
