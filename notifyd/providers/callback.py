"""Events for the operator's own app, signed as Standard Webhooks and queued like any message."""

from pydantic import Field

from notifyd.fields import Url
from notifyd.providers import standard_webhooks
from notifyd.providers.base import Failure, Message, ProviderSettings
from notifyd.providers.http_provider import HttpProvider


class CallbackSettings(ProviderSettings):
    type: str = "callback"
    url: Url
    secret: standard_webhooks.WebhookSecret
    events: list[str] = Field(default_factory=list)  # none named means all


class Callback(HttpProvider[CallbackSettings]):
    """No failure is final here: a bug or a deploy in the app must not lose events."""

    settings_model = CallbackSettings
    channels = ()

    async def send(self, message: Message) -> None:
        body = message.body.encode()
        headers = standard_webhooks.headers(self.settings.secret, message.id, self.clock.now(), body)
        try:
            reply = await self.http.request(
                "POST", self.settings.url, headers={**headers, "Content-Type": "application/json"}, body=body
            )
        except Failure as failure:
            failure.kind = "transient"  # a bad certificate too
            raise
        if not reply.ok:
            # Not the app's own words: an error page in debug mode shows the app's secrets.
            raise reply.failure("from the app", "throttled" if reply.status == 429 else "transient")

    async def probe(self) -> None:
        await self.http.reach(self.settings.url)
