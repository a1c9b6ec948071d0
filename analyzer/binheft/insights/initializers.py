"""The functions that run at every load."""

from binheft.insights.findings import Advice, Survey
from binheft.model.savings import Finding, LeftOut

_FROM_THE_RUNTIME = (b"frame_dummy", b"register_frame_ctor", b"__gcc_register_frame")
_FIX = (
    "Make the objects that they build constexpr or constinit (std::string_view for "
    "std::string), or build them on first use in a function."
)


def static_initializers(survey: Survey) -> list[Finding]:
    program, atoms = survey.program, survey.program.atoms
    own = survey.unclaimed & ~atoms.of_symbols(program.symbols.name.equals(*_FROM_THE_RUNTIME))
    # Where code has neither a name nor an unwind record, nothing says where a function ends.
    rows = program.initializers[(own & ~atoms.shapeless)[program.initializers]]
    title = "Static initialisers, run at every load"
    exact = not atoms.inferred[rows].any()
    return survey.of_atoms(
        "static-initializers", title, Advice(_FIX, LeftOut.PART), rows, exact=exact
    )
