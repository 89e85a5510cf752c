"""Getting a run's replies: from the store where it has them, and otherwise through a sender."""

from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from vlm_orchestrator.core.errors import CallFailed, UsageError
from vlm_orchestrator.core.messages import NOT_ANSWERED, Image, Message, Reply, Role, system
from vlm_orchestrator.core.terminal import notice
from vlm_orchestrator.endpoints.endpoint import ALL_ROOM, Decoding
from vlm_orchestrator.endpoints.requests import Request
from vlm_orchestrator.engine.identity import RunIdentity
from vlm_orchestrator.engine.ledger import Ledger, PendingCall
from vlm_orchestrator.engine.replay import StoredReply
from vlm_orchestrator.engine.room import Room
from vlm_orchestrator.engine.senders import Sender

_UNSET = Decoding()


class Ask(NamedTuple):
    """The arguments of `Task.ask`, with their defaults filled in."""

    item: str
    role: Role
    messages: Sequence[Message]
    stage: str
    repetition: int
    usual_cap: int | None
    accept: Callable[[Reply], bool]
    tries: int
    typical: str


class Caller:
    def __init__(
        self,
        run: RunIdentity,
        snapshots: Mapping[str, str],
        other_caps: Collection[int | None],
        ledger: Ledger,
        sender: Sender,
    ) -> None:
        """`other_caps` are the `--max-tokens` of the model's other runs."""
        self._run, self._other_caps, self._ledger, self._sender = run, other_caps, ledger, sender
        self._snapshots = dict(snapshots)
        for role, served in run.newer_snapshots.items():
            self._keep_to_snapshot(run.endpoint_keys[role], served)
        self._rooms = {role: Room(endpoint, is_under_test=role == "model") for role, endpoint in run.endpoints.items()}
        examination = run.endpoints["model"].examination if "model" in run.endpoints else None
        self._is_unknowingly_blind = bool(examination and examination.drops_pictures)
        self.n_reused = self.n_given_more_room = self.n_cut_off = 0
        self.oldest_reused: datetime | None = None
        for role, endpoint in run.endpoints.items():  # What is left may be only the items that it always refuses.
            if run.endpoint_keys[role] in snapshots:
                endpoint.note_earlier_replies()

    async def reply_to(self, ask: Ask) -> Reply:
        """The first reply that is accepted, or else the last of `tries` new ones."""
        if ask.role not in self._run.endpoints:
            raise CallFailed(NOT_ANSWERED) if ask.role == "model" else UsageError("Name a --judge-model.")
        room, decoding, messages = self._rooms[ask.role], _UNSET, ask.messages
        if ask.role == "model":
            options = self._run.options
            decoding = Decoding(options.temperature, options.max_tokens, ask.usual_cap)
            messages = self._as_the_model_sees(messages)
        keyed = self._run.endpoints[ask.role].request(messages, decoding)
        key = self._key_of(ask, keyed)
        if ask.role == "model" and keyed.images and self._is_unknowingly_blind:
            self._note_blindness()
        usable = await self._stored(ask, key)
        may_have_another_cap = ask.role == "model" and self._other_caps and not usable
        if may_have_another_cap and (whole := await self._whole_under_another_cap(ask, decoding, keyed)):
            return self._use(ask.role, whole)
        while True:
            has_run_out, turned_down = False, []
            for stored in usable:
                if self._needs_more_room(ask, stored, decoding, keyed):
                    has_run_out = True
                elif self._settles(ask, room.without_trace(stored.reply)):
                    return self._use(ask.role, stored)
                elif self._ledger.is_new(stored.reply):
                    turned_down.append(stored)
            if len(turned_down) >= ask.tries:
                return self._use(ask.role, turned_down[-1])
            if has_run_out:
                self.n_given_more_room += 1
            async with room.turn():
                await self._send(ask, key, keyed, room.granted(decoding, has_run_out=has_run_out))
                usable = await self._stored(ask, key)
                if ask.role == "model":  # Before the next request takes its turn, the room must hear of a cut.
                    for stored in usable:
                        room.deserves_more(stored, decoding, keyed)

    def _needs_more_room(self, ask: Ask, stored: StoredReply, decoding: Decoding, keyed: Request) -> bool:
        """A judge that was cut off after its verdict has said enough."""
        room, reply = self._rooms[ask.role], stored.reply
        if ask.role != "model" and reply.status == "truncated" and self._settles(ask, room.without_trace(reply)):
            return False
        return room.deserves_more(stored, decoding, keyed)

    def _note_blindness(self) -> None:
        self._is_unknowingly_blind = False
        self._ledger.journal.append("run_notes", run_id=self._run.id, name="blind", value="true")
        notice(
            f"{self._run.endpoints['model']} drops the images that it is sent, as a text-only model's server does. "
            f"Run {self._run.id} is kept apart as a blind run."
        )

    def _as_the_model_sees(self, messages: Sequence[Message]) -> Sequence[Message]:
        options = self._run.options
        if options.blind:
            messages = [Message(who, tuple(p for p in parts if not isinstance(p, Image))) for who, parts in messages]
        if options.system is not None:
            turns = [message for message in messages if message.role != "system"]
            messages = [system(options.system), *turns] if options.system else turns
        return messages

    def _key_of(self, ask: Ask, request: Request) -> str:
        sample = f"{self._run.options.seed}/{ask.repetition}" if ask.role == "model" else f"{ask.repetition}"
        return request.key(self._run.endpoint_keys[ask.role], sample)

    async def _stored(self, ask: Ask, key: str) -> list[StoredReply]:
        endpoint_key = self._run.endpoint_keys[ask.role]
        usable = [stored for stored in await self._ledger.replies.get(key) if self._may_use(endpoint_key, stored)]
        # A merge can bring older replies to the same request, and a run keeps to its own.
        return sorted(usable, key=lambda stored: stored.paid_by != self._run.id) if len(usable) > 1 else usable

    async def _whole_under_another_cap(self, ask: Ask, decoding: Decoding, keyed: Request) -> StoredReply | None:
        """A greedy reply that ended by itself would be the same under any cap that it fits."""
        if not keyed.is_greedy:
            return None
        endpoint = self._run.endpoints["model"]
        room = ALL_ROOM if endpoint.may_get_more_room(decoding) else keyed.cap or ALL_ROOM
        for max_tokens in self._other_caps:
            other = endpoint.redecoded(keyed, decoding._replace(max_tokens=max_tokens))
            for stored in await self._stored(ask, self._key_of(ask, other)):
                length = stored.n_tokens or (ALL_ROOM if stored.had_all_room else other.cap or ALL_ROOM)
                if stored.was_greedy and stored.reply.status in ("ok", "refused") and length <= room:
                    return stored
        return None

    def _settles(self, ask: Ask, reply: Reply) -> bool:
        """The model's own miss settles a request too. A judge's does not."""
        if reply.is_withheld:
            return False
        if ask.role == "model" and (reply.is_cut_off or not reply.text):
            return True
        return bool(reply.text) and ask.accept(reply)

    async def _send(self, ask: Ask, key: str, keyed: Request, decoding: Decoding) -> None:
        endpoint = self._run.endpoints[ask.role]
        request = endpoint.redecoded(keyed, decoding) if decoding.room else keyed
        has_guard_cap = endpoint.guard_cap(request) is not None
        shared_start, rest = request.shared_start_and_rest()
        call = PendingCall(
            request_key=key,
            endpoint_key=self._run.endpoint_keys[ask.role],
            run_id=self._run.id,
            item=ask.item,
            role=ask.role,
            stage=ask.stage,
            repetition=ask.repetition,
            model=endpoint.model,
            shared_start=shared_start,
            request_rest=rest,
            has_guard_cap=has_guard_cap,
            most_cost=endpoint.most_cost(request),
            has_all_room=decoding.room == ALL_ROOM or not (request.cap or has_guard_cap),
        )
        await self._sender.obtain(call, endpoint, request, ask.typical)

    def _may_use(self, endpoint_key: str, stored: StoredReply) -> bool:
        """An alias can move to other weights. Only the name in its replies shows it, so old names are not replayed."""
        expected = self._snapshots.get(endpoint_key, self._ledger.replies.latest_served.get(endpoint_key))
        return expected is None or stored.served_model in (expected, None) or self._ledger.is_new(stored.reply)

    def _keep_to_snapshot(self, endpoint_key: str, served: str) -> None:
        self._snapshots[endpoint_key] = served
        self._ledger.journal.append("snapshots", run_id=self._run.id, scope=endpoint_key, served_model=served)

    def _alias_has_moved(self, role: Role, served: str) -> UsageError:
        endpoint_key = self._run.endpoint_keys[role]
        endpoint, before = self._run.endpoints[role], self._snapshots[endpoint_key]
        moved = f"{endpoint} now answers as {served}, but answered this run as {before}."
        if role == "model":
            return UsageError(f"{moved} Their replies are not mixed: start again with --fresh.")
        self._ledger.journal.append("snapshots", run_id=self._run.id, scope=endpoint_key, served_model=served)
        return UsageError(
            f"{moved} Their verdicts are not mixed: go on, and every answer is judged by the new one, as a second "
            "judge. The model is not asked again."
        )

    def _use(self, role: Role, stored: StoredReply) -> Reply:
        endpoint_key, served = self._run.endpoint_keys[role], stored.served_model
        if served and endpoint_key not in self._snapshots:
            self._keep_to_snapshot(endpoint_key, served)
        if served and served != self._snapshots[endpoint_key]:
            raise self._alias_has_moved(role, served)
        if stored.received_at and not self._ledger.is_new(stored.reply):
            self.n_reused += 1
            self.oldest_reused = min(self.oldest_reused or stored.received_at, stored.received_at)
        if role == "model" and stored.reply.is_cut_off:
            self.n_cut_off += 1
        return self._rooms[role].without_trace(stored.reply)
