"""What an SMTP server's refusal means. A code alone does not say whose fault it is; the stage helps."""

import re
from typing import Literal, NamedTuple

from notifyd.providers.base import Failure, FailureKind

# "session" is everything before the first mail: greeting, EHLO, STARTTLS and AUTH.
Stage = Literal["session", "MAIL FROM", "RCPT TO", "DATA"]

_ENHANCED_CODE = re.compile(r"#?([245]\.\d{1,3}\.\d{1,3})\b")
_ADDRESSES = re.compile(r"[^\s@]*@\S*")

_NO_SUCH_MAILBOX = {"5.1.1", "5.1.2", "5.1.3", "5.1.6", "5.1.10", "5.2.1"}
_BAD_SENDER = {"5.1.7", "5.1.8", "4.1.7", "4.1.8"}
_TOO_BIG = {"5.2.3", "5.3.4"}
_LOGIN_REFUSED = {530, 534, 535, 538}

# Words, for the servers that give no enhanced code or a misleading one.
_SAYS_NO_SUCH_USER = re.compile(
    r"no such (user|mailbox|recipient)|(user|mailbox|recipient) (unknown|not found|does not exist)"
    r"|unknown (user|mailbox|recipient)"
)
_SAYS_SENDER = re.compile(r"\bsender\b|from address|mail from")
_SAYS_UNVERIFIED = re.compile(r"not verified|verified sender identity|sendasdenied|send as this sender")
_SAYS_NO_RELAY = re.compile(r"relay(ing)? (access |is )?(denied|not|prohibited)|(to|not) relay|authenticat")
_SAYS_RATE = re.compile(r"\brate\b|throttl|too many|quota|limit")
_SAYS_MAILBOX = re.compile(r"mailbox|inbox|over quota")
_SAYS_SESSION_OVER = re.compile(r"time(d )?out|(this|one|per) (session|connection)")


class Reply(NamedTuple):
    code: int
    text: str

    @property
    def enhanced_code(self) -> str:
        found = _ENHANCED_CODE.match(self.text)
        return found[1] if found else ""

    @property
    def words(self) -> str:
        """The text without addresses, so that sender@example.com is not read as the word "sender"."""
        return _ADDRESSES.sub("", self.text[:500].lower())


def ends_session(reply: Reply) -> bool:
    """Whether the server is done with this connection, so that a new one may well work."""
    if reply.code in (421, 530) or reply.enhanced_code == "4.4.2":  # 530: the login has run out
        return True
    return reply.code in (451, 452) and bool(_SAYS_SESSION_OVER.search(reply.words))


def refusal(stage: Stage, reply: Reply) -> Failure:
    kind, about_recipient = _classify(stage, reply)
    where = "" if stage == "session" else f" (after {stage})"
    return Failure(kind, f"{reply.code} {reply.text[:450]}{where}", about_recipient=about_recipient)


def _classify(stage: Stage, reply: Reply) -> tuple[FailureKind, bool]:
    """The kind of failure, and whether it concerns this recipient alone."""
    code, enhanced, words = reply.code, reply.enhanced_code, reply.words
    if code == 421 or not 400 <= code < 600:
        return "transient", False
    if code < 500:
        return "throttled", stage == "RCPT TO" and _defers_only_recipient(reply)
    # Gmail's daily limit; Microsoft's, and the sending account's own full mailbox.
    if enhanced == "5.4.5" or "quotaexceededexception" in words:
        return "throttled", False
    if stage == "MAIL FROM" and (code == 552 or enhanced in _TOO_BIG):
        return "bad", False
    if stage in ("session", "MAIL FROM") or code in _LOGIN_REFUSED or enhanced in _BAD_SENDER:
        return "config", False
    if _SAYS_UNVERIFIED.search(words) or (code == 554 and words.startswith("access denied")):
        return "config", False
    if enhanced in ("5.7.25", "5.7.26"):
        return "transient", True
    if enhanced == "5.2.2":
        return "throttled", True
    return _classify_recipient(reply) if stage == "RCPT TO" else ("bad", False)


def _classify_recipient(reply: Reply) -> tuple[FailureKind, bool]:
    """A 5xx at RCPT TO. Postfix and Exim keep their objections to the sender until this stage."""
    enhanced, words = reply.enhanced_code, reply.words
    if enhanced == "5.7.1" or _SAYS_NO_RELAY.search(words):
        return "transient", True
    if _SAYS_SENDER.search(words):
        # A policy refusal may be one recipient's block list, which must not stop everyone's mail.
        return ("transient", True) if enhanced.startswith("5.7.") else ("config", False)
    if (reply.code == 552 and not enhanced) or (enhanced == "5.2.1" and _SAYS_RATE.search(words)):
        return "throttled", True
    if enhanced in _NO_SUCH_MAILBOX or (not enhanced and _SAYS_NO_SUCH_USER.search(words)):
        return "dead", True
    return "bad", True


def _defers_only_recipient(reply: Reply) -> bool:
    enhanced, words = reply.enhanced_code, reply.words
    if enhanced.startswith("4.2.") or _SAYS_MAILBOX.search(words):
        return True
    ours = reply.code in (452, 454) or enhanced in _BAD_SENDER or enhanced == "4.4.5"
    return not (ours or _SAYS_RATE.search(words))
