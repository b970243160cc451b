"""A forum post."""

import re

from rigtune.engine.export.report import Rows, report_of
from rigtune.engine.tuning.store.profile import Profile


def post(profile: Profile) -> str:
    report = report_of(profile)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", report.command))])
    blocks = [
        f"## {_text(report.title)}",
        f"**{_text(report.verdict)}**",
        _table(report.contenders),
        *map(_text, report.paragraphs),
    ]
    for title, rows in report.findings:
        blocks += [f"**{_text(title)}**", _table(rows)]
    if report.command:
        blocks.append(f"{fence}sh\n{report.command}\n{fence}")
    blocks.append(f"<details><summary>Every trial</summary>\n\n{_table(report.trials)}\n\n</details>")
    return "\n\n".join(blocks) + "\n"


def _table(rows: Rows) -> str:
    lines = ["| " + " | ".join(map(_text, row)) + " |" for row in rows]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]])


def _text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|#~&$@!]|^[-+=]", r"\\\g<0>", " ".join(text.split()))
