"""The `judge:` section of params.yaml. It is logged and committed, so it may hold no secret."""

import re
from dataclasses import dataclass
from typing import Any, Literal

CACHE_VARIABLE = "CSTEER_JUDGE_CACHE"
# Raise one when the same case would get another result, so that finished stages run again.
OFFLINE_RULES_VERSION = 2
OPENAI_RULES_VERSION = 1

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
    api_key_env: str = "OPENAI_API_KEY"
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
        if not _VARIABLE_NAME.fullmatch(self.api_key_env):
            raise ValueError(
                "api_key_env must be the name of an environment variable, in capitals, and never the key itself; "
                "export the key as OPENAI_API_KEY and write that name here"
            )
        if self.base_url and _SECRET_IN_SERVER_URL.search(self.base_url):
            raise ValueError(
                "base_url may hold no user, password, key or query, because settings are logged and committed; "
                f"put the key in the environment variable {self.api_key_env}"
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
    def prompts_used(self) -> bool:
        return self.kind == "openai"

    def identity(self) -> dict[str, Any]:
        """The settings that affect replies."""
        if self.kind == "offline":
            return {"kind": self.kind, "rules": OFFLINE_RULES_VERSION}
        return {
            "kind": self.kind,
            "rules": OPENAI_RULES_VERSION,
            "base_url": (self.base_url or "").rstrip("/"),
            "model": self.model,
            "max_tokens": self.max_tokens,
        }
