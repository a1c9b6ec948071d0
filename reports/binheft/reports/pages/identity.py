"""What tells a row from another of its name, as the same columns in every report."""

from binheft.model.owners import Owner

IDENTITY = ("bare_name", "mangled", "scope", "archive_member")


def identity_cells(owner: Owner | None) -> dict[str, str]:
    owner = owner or Owner("")
    return dict(zip(IDENTITY, (owner.name, owner.symbol, owner.scope, owner.member), strict=True))
