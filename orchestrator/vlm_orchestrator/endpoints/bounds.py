"""The most that a request can cost: worked out from its size, and raised by each bill that shows more."""

from vlm_orchestrator.endpoints.outcomes import Usage
from vlm_orchestrator.endpoints.prices import GUARD_CAP, TIER_SHARES, Prices
from vlm_orchestrator.endpoints.requests import CHARACTERS_PER_TOKEN, Request

_MARGIN = 2  # over the largest seen so far, for what nothing that we send can limit
_DEAREST_IMAGE_TOKENS = 2833 + 8 * 5667  # gpt-4o-mini's, at eight tiles


class CostBounds:
    def __init__(self, prices: Prices, *, cap_covers_reasoning: bool) -> None:
        self._prices, self._cap_covers_reasoning = prices, cap_covers_reasoning
        self.has_seen_a_bill = False
        self._prompt = self._per_image = self._reply = self._reasoning = 0
        self._markup = 1.0

    def learn(self, usage: Usage, cost: float | None, n_images: int) -> None:
        self.has_seen_a_bill = True
        self._prompt = max(self._prompt, usage.prompt_tokens or 0)
        self._reply = max(self._reply, usage.completion_tokens or 0)
        if n_images:
            self._per_image = max(self._per_image, (usage.prompt_tokens or 0) // n_images)
        if not self._cap_covers_reasoning:
            self._reasoning = max(self._reasoning, usage.reasoning_tokens or 0)
        if cost and (listed := self._prices.cost(usage)):
            self._markup = max(self._markup, cost / listed)

    def most(self, request: Request, *, unseen_images_at_worst: bool = False) -> float:
        per_image = _MARGIN * self._per_image or (_DEAREST_IMAGE_TOKENS if unseen_images_at_worst else 0)
        n_characters = CHARACTERS_PER_TOKEN * request.prompt_tokens  # Each may be a token.
        prompt = max(n_characters, self._prompt, len(request.images) * per_image)
        cap = request.cap or GUARD_CAP
        reply = max(cap + _MARGIN * self._reasoning, _MARGIN * self._reply if self._reply > cap else 0)
        markup = max(self._markup, TIER_SHARES.get(str(request.parameters.get("service_tier")), 1))
        prices = self._prices
        return markup * (prompt * max(prices.input, prices.cache_write) + reply * prices.output) / 1e6
