"""The `judge:` section of params.yaml. It is logged and committed, so it may hold no secret."""

import re
from dataclasses import dataclass
from typing import Any, Literal

CACHE_VARIABLE = "CSTEER_JUDGE_CACHE"

_OPENAI_URL = re.compile(r"https://(?:\w+\.)?api\.openai\.com(?::443)?(?:/.*)?", re.I)
_SERVER_URL = re.compile(r"https?://(?:[\w.-]+|\[[0-9a-fA-F:]+\])(?::\d{1,5})?(?:/\S*)?")
_SECRET_IN_SERVER_URL = re.compile(r"[@?#]|/sk-[\w-]{16,}")
_DATABASE_URL = re.compile(r"[\w+]+://.*")
_SECRET_IN_DATABASE_URL = re.compile(r"://[^/]*:.*@|[?&][^=]*(?:pass|pwd|secret|token|key|connect)(?:word)?=", re.I)
# Many keys are valid identifiers, but they have small letters or one long run of characters.
_VARIABLE_NAME = re.compile(r"(?!\d)(?!.*[A-Z0-9]{20})[A-Z0-9_]+")


@dataclass(frozen=True)
class JudgeSettings:
    kind: Literal["offline", "openai"] = "offline"
    base_url: str | None = None
    model: str | None = None
    api_key_env: str | None = None
    max_tokens: int = 1024
    timeout: float = 120.0  # seconds per request
    retries: int = 5
    concurrency: int = 8
    cache: str | None = None  # a SQLAlchemy URL

    def __post_init__(self) -> None:
        # No message here quotes a value: it may be the secret.
        if self.kind not in ("offline", "openai"):
            raise ValueError("kind must be offline or openai")
        self._refuse_secrets()
        if self.kind == "openai" and not (self.base_url and self.model):
            raise ValueError("kind openai needs base_url (such as http://127.0.0.1:8000/v1) and model")
        if self.base_url and not _SERVER_URL.fullmatch(self.base_url):
            raise ValueError("base_url must look like http://127.0.0.1:8000/v1 or https://HOST/v1")
        if self.cache and not _DATABASE_URL.fullmatch(self.cache):
            raise ValueError("cache must be a SQLAlchemy URL, such as sqlite:////folder/judge.db")
        for name in ("max_tokens", "timeout", "concurrency"):
            if not 0 < getattr(self, name) < float("inf"):
                raise ValueError(f"{name} must be a number above 0")
        if self.retries < 0:
            raise ValueError("retries must be 0 or more")

    def _refuse_secrets(self) -> None:
        if self.api_key_env is not None and not _VARIABLE_NAME.fullmatch(self.api_key_env):
            raise ValueError(
                "api_key_env must be the name of an environment variable, in capitals, and never the key itself; "
                "export the key as JUDGE_API_KEY and write that name here"
            )
        if self.base_url and _SECRET_IN_SERVER_URL.search(self.base_url):
            raise ValueError(
                "base_url may hold no user, password, key or query, because settings are logged and committed; "
                f"put the key in {self.where_the_key_goes}"
            )
        if self.cache and _SECRET_IN_DATABASE_URL.search(self.cache):
            raise ValueError(
                "cache may hold no password or key, because settings are logged and committed; "
                f"put the whole URL in the environment variable {CACHE_VARIABLE}"
            )

    @property
    def name(self) -> str:
        return "offline" if self.kind == "offline" else f"openai:{self.model}"

    @property
    def key_variable(self) -> str | None:
        """OpenAI's key goes to no other address unless it is named."""
        return self.api_key_env or ("OPENAI_API_KEY" if _OPENAI_URL.fullmatch(self.base_url or "") else None)

    @property
    def where_the_key_goes(self) -> str:
        if self.key_variable:
            return f"the environment variable {self.key_variable}"
        return "an environment variable, and give its name as api_key_env"

    @property
    def prompts_used(self) -> bool:
        return self.kind == "openai"

    def identity(self) -> dict[str, Any]:
        """The settings that affect replies. Stored replies are keyed by exactly these."""
        if self.kind == "offline":
            return {"kind": self.kind}
        address = (self.base_url or "").rstrip("/")
        return {"kind": self.kind, "rules": 1, "base_url": address, "model": self.model, "max_tokens": self.max_tokens}


def inheriting(judge: dict[str, Any], rewrite: dict[str, Any]) -> dict[str, Any]:
    """The rewriter's settings, with the judge's as defaults. The judge's key stays with the judge's server."""
    merged = judge | rewrite
    return merged if server_of(merged) == server_of(judge) else merged | {"api_key_env": rewrite.get("api_key_env")}


def server_of(settings: dict[str, Any]) -> list[str]:
    """The scheme, host and port."""
    return str(settings.get("base_url")).split("/")[:3]
