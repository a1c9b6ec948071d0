"""The sentences that `binheft size` opens with, which say which size they mean."""

from binheft.model.delivery import Download
from binheft.model.platforms import Format
from binheft.model.size import Chip, SizeResult
from binheft.model.units import format_size
from binheft.reports.pages.delivery import fullest_region, has_files, other_architectures


def size_headline(result: SizeResult) -> str:
    name, download, whole = result.name, result.delivery.download, _whole(result)
    if result.query.only or result.query.match:
        selected = _in_file(*result.selected)
        if result.firmware:
            selected = _in_chip(*chip_sums(result))
        return f"The selected rows of {name} are {selected}. The whole is {whole}."
    if download and has_files(download):
        return _of_package(result, download)
    size = format_size(result.totals["file"])
    deflated = f" Deflated, it is {format_size(download.size)} to download." if download else ""
    if result.format == Format.ARCHIVE:
        return f"{name} is an archive of {size} that holds no object file.{deflated}"
    if result.format == Format.CUDA:
        return f"{name} is {size} of GPU code.{deflated}"
    if result.firmware:
        return f"{name} {_kind(result)} takes {whole}.{fullest_region(result.firmware)}{deflated}"
    return f"{name} {_kind(result)} is {whole}.{deflated} It has {_contents(result)}."


def chip_sums(result: SizeResult) -> Chip:
    chips = [row.chip for row in result.rows if row.chip]
    return Chip(sum(chip.flash for chip in chips), sum(chip.ram for chip in chips))


def _of_package(result: SizeResult, download: Download) -> str:
    how = "to download" if download.is_package else "deflated"
    size, unpacked = format_size(download.size), format_size(download.unpacked)
    opening = f"{result.name} is {size} {how} and {unpacked} unpacked."
    if result.format == Format.ARCHIVE:
        return f"{opening} It holds no library, executable or object file."
    if others := other_architectures(result.delivery):
        left = format_size(download.size - others)
        opening += f" Without the other architectures it would be about {left} to download."
    inner = ", with those in inner packages," * (result.totals["file"] > download.unpacked)
    binaries = f"Its binaries {_kind(result)}{inner} are {_whole(result)}."
    return f"{opening} {binaries} They have {_contents(result)}."


def _kind(result: SizeResult) -> str:
    return f"({result.format}, {result.architecture})"


def _whole(result: SizeResult) -> str:
    totals = result.totals
    if result.firmware:
        return _in_chip(totals["flash"], totals["ram"])
    return _in_file(totals["file"], totals["vm"])


def _in_file(file: int, vm: int) -> str:
    return f"{format_size(file)} on disk and {format_size(vm)} loaded"


def _in_chip(flash: int, ram: int) -> str:
    return f"{format_size(flash)} of flash and {format_size(ram)} of RAM"


def _contents(result: SizeResult) -> str:
    code, data, rodata = (format_size(result.totals[m]) for m in ("code", "global_data", "rodata"))
    contents = f"{code} of code and {data} of global data, of which {rodata} is read-only"
    gpu = sum(own.stored for own in result.delivery.gpu)
    return f"{contents}, and {format_size(gpu)} of that is GPU code" if gpu else contents
