"""A vendor's error may quote the message. Its words are stored and logged, so the quote is taken out."""

import re

from notifyd.model import dump
from notifyd.providers.base import Message

QUOTE_LENGTH = 24  # this much of the body's start is taken for a quote


def mask_digits(words: str) -> str:
    """For when the message is not at hand: whatever could be a code."""
    return re.sub(r"\d{4,}", "***", words)


def mask_message(words: str, message: Message) -> str:
    opening = " ".join(message.body[:200].split())[:QUOTE_LENGTH]
    if len(opening) >= 8 and opening in words:
        words = words[: words.index(opening)] + "[the message]"
    if not message.sensitive:
        return words
    secret = f"{message.subject} {message.body} {dump(dict(message.data))}"
    return mask_digits(re.sub(r"\w{4,}", lambda word: "***" if word[0] in secret else word[0], words))
