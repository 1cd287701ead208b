"""Each kind of SMTP refusal, as real servers word it, and whom it concerns."""

import pytest

from notifyd.providers.smtp_replies import Reply, refusal

# kind | concerns one recipient | stage | reply
CASES = """
transient | no  | session   | 421 4.3.2 Service not available
transient | no  | RCPT TO   | 421 4.7.0 Try again later
transient | yes | RCPT TO   | 554 5.7.1 <a@example.com>: Relay access denied
transient | yes | RCPT TO   | 554 5.7.1 <a@example.com>: Recipient address rejected: Access denied
transient | yes | RCPT TO   | 550 relay not permitted
transient | yes | RCPT TO   | 550 5.1.1 Relaying denied
transient | yes | RCPT TO   | 550 No such user here; authenticate to relay
transient | yes | RCPT TO   | 550 5.7.25 Reverse DNS validation failed
transient | yes | DATA      | 550 5.7.26 Unauthenticated email is not accepted
throttled | no  | session   | 454 4.7.0 Too many login attempts
throttled | no  | MAIL FROM | 451 4.3.0 Local error
throttled | no  | MAIL FROM | 550 5.4.5 Daily user sending limit exceeded
throttled | no  | RCPT TO   | 550 5.4.5 Daily user sending limit exceeded
throttled | no  | RCPT TO   | 454 Throttling failure: Maximum sending rate exceeded
throttled | no  | RCPT TO   | 452 4.3.1 Insufficient system storage
throttled | no  | RCPT TO   | 450 4.7.1 Rate limit reached
throttled | no  | RCPT TO   | 450 4.1.8 <a@example.com>: Sender address rejected: Domain not found
throttled | no  | DATA      | 432 4.3.2 Concurrent connections limit exceeded
throttled | no  | DATA      | 554 5.2.0 STOREDRV.Submission.Exception:SubmissionQuotaExceededException
throttled | no  | DATA      | 554 5.2.2 mailbox full; STOREDRV.Submission.Exception:QuotaExceededException
throttled | yes | RCPT TO   | 450 4.7.1 <rate@example.com>: Greylisted
throttled | yes | RCPT TO   | 452 4.2.2 Out of storage space
throttled | yes | RCPT TO   | 552 5.2.2 Mailbox full
throttled | yes | RCPT TO   | 552 Too many recipients
throttled | yes | RCPT TO   | 550 5.2.1 The user is receiving mail at a rate that prevents delivery
config    | no  | session   | 554 No SMTP service here
config    | no  | session   | 535 5.7.8 Bad credentials
config    | no  | MAIL FROM | 550 5.1.1 User unknown
config    | no  | RCPT TO   | 530 5.7.0 Authentication required
config    | no  | RCPT TO   | 553 5.1.8 Domain does not exist
config    | no  | RCPT TO   | 550 5.1.1 <a@example.com>: Sender address rejected: User unknown
config    | no  | RCPT TO   | 550 No such user. Sender verify failed
config    | no  | RCPT TO   | 554 Access denied: User is not authorized
config    | no  | DATA      | 554 Message rejected: Email address is not verified
config    | no  | DATA      | 550 The from address does not match a verified Sender Identity
config    | no  | DATA      | 554 5.2.252 SendAsDenied
dead      | yes | RCPT TO   | 550 5.1.1 <sender@example.com>: User unknown in relay recipient table
dead      | yes | RCPT TO   | 556 5.1.10 Domain does not accept mail
dead      | yes | RCPT TO   | 550 5.2.1 The account is disabled
dead      | yes | RCPT TO   | 550 No such user here
bad       | yes | RCPT TO   | 550 Requested action not taken: mailbox unavailable
bad       | yes | RCPT TO   | 550 5.4.1 Recipient address rejected: Access denied
bad       | no  | MAIL FROM | 552 5.3.4 Message size exceeds fixed limit
bad       | no  | DATA      | 550 5.7.1 Looks like spam
bad       | no  | DATA      | 550 5.1.1 User unknown
"""


@pytest.mark.parametrize("case", CASES.strip().splitlines())
def test_a_refusal_is_classified_by_stage_code_and_words(case):
    kind, one_recipient, stage, line = map(str.strip, case.split("|"))
    failure = refusal(stage, Reply(int(line[:3]), line[4:]))
    assert (failure.kind, failure.about_recipient) == (kind, one_recipient == "yes")
    assert failure.words.startswith(line)
