"""A gate's result as JUnit XML: one test case a check."""

from xml.etree import ElementTree

from binheft.model.gate import GateResult
from binheft.reports.pages.gate_text import cause_lines, rule_name, sentence
from binheft.reports.text import printable

_ELEMENTS = {"fail": "failure", "unknown": "error"}


def junit_report(result: GateResult) -> str:
    checks = result.outcomes
    counts = {
        "name": "binheft",
        "tests": str(len(checks)),
        "failures": str(sum(check.status == "fail" for check in checks)),
        "errors": str(len(result.unknown)),
    }
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", counts)
    seen: dict[tuple[str, str], int] = {}
    for check in checks:
        # GitLab shows only the first of several cases with one name.
        key = check.subject, rule_name(check)
        seen[key] = seen.get(key, 0) + 1
        name = rule_name(check) + (f" ({seen[key]})" if seen[key] > 1 else "")
        # XML cannot hold control characters, even escaped.
        case = ElementTree.SubElement(
            suite, "testcase", classname=printable(check.subject), name=printable(name)
        )
        if check.status == "pass":
            continue
        lines = [sentence(check), *cause_lines(check)]
        if check.status in _ELEMENTS:
            detail = ElementTree.SubElement(
                case, _ELEMENTS[check.status], message=printable(lines[0])
            )
        else:
            detail = ElementTree.SubElement(case, "system-out")
            lines[0] = f"{check.status}: {lines[0]}"
        if check.status == "waived":
            lines += [f"Waiver in {waiver.commit}: {waiver.reason}" for waiver in result.waivers]
        detail.text = "".join(f"\n{printable(line)}" for line in lines)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'
