"""Whether a message may go to an address now. Asked on intake, and again in every claim."""

from notifyd.core.context import Core
from notifyd.model import User
from notifyd.policy import consent
from notifyd.store import Reader, choices, suppressions


async def objection(
    core: Core, db: Reader, category_name: str, user: User | None, channel: str, address: str
) -> str | None:
    """The reason to suppress the message, or None."""
    is_device = channel == "push"
    known_as: list[str | None] = (
        [address, user.id, user.email, user.phone] if is_device and user else [address]
    )
    if not consent.allowed_in_staging(core.config.server.only_to, known_as):
        return "only_to"
    subject = b"" if is_device else core.signer.address_subject(address)
    if not is_device and await suppressions.get(db, address, subject):
        return "suppression_list"
    category = core.config.category(category_name)
    if category.required:
        return None
    of_user = await choices.of(db, core.signer.user_subject(user.id)) if user else []
    of_address = [] if is_device else await choices.of(db, subject)
    return consent.objection(category_name, category, channel, of_user, of_address)
