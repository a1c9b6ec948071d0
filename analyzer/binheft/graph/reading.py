"""From the files that the user names to a Program."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from binheft.formats.binary import open_binary, reading
from binheft.formats.bundle import Bundle
from binheft.graph.linked import program_of_image
from binheft.graph.linking import join_objects
from binheft.graph.objects import program_of_objects
from binheft.graph.program import LinkOptions, Program
from binheft.ledger.analysis import Analysis, analysis_of
from binheft.ledger.load import is_package, refuse_companions
from binheft.model.debug import DebugInfo
from binheft.model.errors import BinheftError
from binheft.model.image import Image
from binheft.model.size import Companions


def one_analysis(path: Path, companions: Companions, with_origins: bool = True) -> Analysis:
    """Of the only slice, or of the first with a note."""
    first, *others = open_binary(path, companions.arch).images
    if others:
        rest = ", ".join(other.architecture for other in others)
        first.notes.append(f"This is the {first.architecture} slice; --arch picks another: {rest}.")
    # The origin of what is in an object is that object.
    return analysis_of(path, first, companions, with_origins and first.linked)


def package_among(
    paths: Sequence[Path], companions: Companions, options: LinkOptions
) -> Path | None:
    """The package or folder that these paths name, if they do."""
    package = next(filter(is_package, paths), None)
    if package:
        if len(set(paths)) > 1:
            raise BinheftError(f"{package}: is a package; give it alone")
        if options.roots or options.whole_archive or options.linker:
            raise BinheftError(
                f"{package}: is a package; --root, --linker and --whole-archive describe one link"
            )
        refuse_companions(package, companions, "a package")
    return package


def read_program(paths: Sequence[Path], companions: Companions, options: LinkOptions) -> Program:
    paths = list(dict.fromkeys(paths))
    if not paths:
        raise BinheftError("give one linked file, or objects and archives")
    if len(paths) == 1:
        return program_of(one_analysis(paths[0], companions), options)
    if given_file := companions.debug_file or companions.map_file:
        raise BinheftError(f"{given_file}: --debug-file and --map describe one linked file")
    images = [open_binary(path, companions.arch).images[0] for path in paths]
    _check_linkable(paths, images)
    names = [path.name for path in paths]
    names = names if len(set(names)) == len(names) else [str(path) for path in paths]
    with reading(paths[0]):
        joined = Analysis(paths[0], join_objects(images, names), DebugInfo(), with_origins=False)
        return _of_objects(f"{paths[0].name} and {len(paths) - 1} more", joined, images, options)


def program_of(analysis: Analysis, options: LinkOptions) -> Program:
    image = analysis.image
    if image.linked and (options.whole_archive or options.linker):
        raise BinheftError(
            f"{analysis.path}: is already linked; --linker and --whole-archive are for objects"
        )
    with reading(analysis.path):
        if image.linked:
            return program_of_image(analysis, options)
        return _of_objects(analysis.path.name, analysis, [image], options)


def _of_objects(name: str, analysis: Analysis, files: list[Image], options: LinkOptions) -> Program:
    file = np.repeat(np.arange(len(files)), [len(image.members) for image in files])
    loose = np.array([not isinstance(image, Bundle) for image in files])[file]
    return program_of_objects(name, analysis, file, loose, options)


def _check_linkable(paths: Sequence[Path], images: Sequence[Image]) -> None:
    for path, image in zip(paths, images, strict=True):
        if image.linked:
            raise BinheftError(
                f"{path}: is already linked; give it alone, or give objects and archives"
            )
        # Read now, so that damage is laid to the right file.
        with reading(path):
            _ = image.references
    kinds = {
        (i.format, i.architecture): p for p, i in zip(paths, images, strict=True) if len(i.symbols)
    }
    if len(kinds) > 1:
        first, second, *_ = (f"{path} is {' '.join(kind)}" for kind, path in kinds.items())
        raise BinheftError(f"{first} and {second}: they cannot be linked together")
