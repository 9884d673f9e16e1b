"""`Idempotency-Key`: a key is stored in the transaction that creates its resource, so a retry finds both."""

import json
from dataclasses import dataclass
from typing import Any

from sqlalchemy.orm import Session

from app.errors import Refusal
from app.store.accounts import digest
from app.store.schema import IdempotencyRecord


@dataclass(frozen=True)
class Idempotency:
    user_id: str
    key: str | None
    request: Any

    def earlier_id(self, session: Session) -> str | None:
        """Final only under `serialize`."""
        earlier = session.get(IdempotencyRecord, (self.user_id, self.key)) if self.key else None
        if earlier and earlier.request_sha256 != self._digest():
            raise Refusal("This Idempotency-Key was used for a different request; use a new key.")
        return earlier.resource_id if earlier else None

    def remember(self, session: Session, resource_id: str) -> None:
        if self.key:
            keyed = {"user_id": self.user_id, "key": self.key}
            session.add(IdempotencyRecord(**keyed, request_sha256=self._digest(), resource_id=resource_id))

    def _digest(self) -> str:
        return digest(json.dumps(self.request, sort_keys=True))
