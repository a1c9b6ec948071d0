"""A gate's figures as GitLab's metrics report, which is OpenMetrics text."""

from urllib.parse import quote

from binheft.model.gate import COUNT_METRICS, GateResult


def metrics_report(result: GateResult) -> str:
    families: dict[str, dict[str, int]] = {}
    for check in result.checks:
        family = "binheft_items" if check.metric in COUNT_METRICS else "binheft_bytes"
        labels = f'path="{_label(check.subject)}",metric="{_label(check.metric)}"'
        families.setdefault(family, {})[labels] = check.value
    lines = []
    for family, samples in families.items():
        lines.append(f"# TYPE {family} gauge")
        lines += [f"{family}{{{labels}}} {value}" for labels, value in samples.items()]
    return "\n".join([*lines, "# EOF", ""])


def _label(text: str) -> str:
    """Percent-encoded, so that no space, quote or `#` can end a name early."""
    return quote(text, safe="/:+*", errors="backslashreplace")
