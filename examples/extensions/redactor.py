"""Hide keys, passwords and email addresses in every tool result, before the model or the ledger gets it.

It catches slips, not disguises: a command that encodes a secret first gets past it.
"""

import re
from typing import Any

from sayso_worker import hook

PATTERNS = {
    "private key": r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(-----END [A-Z ]*PRIVATE KEY-----|\Z)",
    "token": r"\b(AKIA[0-9A-Z]{16}|gh[pousr]_\w{30,}|github_pat_\w{30,}|sk-[\w-]{20,}|xox[abp]-[\w-]{10,})",
    "password": r"(?P<keep>://[^\s:/@]{0,64}:)[^\s@/]{1,256}(?=@)",
    "secret": r"(?P<keep>(PASSWORD|SECRET|TOKEN|API_KEY)[A-Z_]{0,32}=)(?!\[redacted)\S+",
    "email": r"(?<![\w.+-])[\w.+-]{1,64}@[\w-]{1,63}(\.[\w-]{1,63}){0,8}\.[A-Za-z]{2,24}\b",
}


@hook("tool_output")
def redact(event: dict[str, Any]) -> str:
    text = event["text"]
    for name, pattern in PATTERNS.items():
        text = re.sub(pattern, r"\g<keep>" * ("<keep>" in pattern) + f"[redacted {name}]", text)
    return text


def test_secrets_go_and_the_rest_stays() -> None:
    text = "DB_PASSWORD=hunter2 postgres://app:s3cret@db/shop ada@example.com left-pad@1.3.0"
    expected = (
        "DB_PASSWORD=[redacted secret] postgres://app:[redacted password]@db/shop [redacted email] left-pad@1.3.0"
    )
    assert redact({"text": text}) == expected
