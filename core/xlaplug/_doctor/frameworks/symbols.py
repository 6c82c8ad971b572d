"""Explains a symbol that an extension module, or a library behind it, could not find."""

import re

from xlaplug._base.elf import demangle
from xlaplug._doctor.frameworks import history
from xlaplug._doctor.frameworks.failure import Cause
from xlaplug._doctor.frameworks.missing_names import torch_mismatch, unmet_requirement
from xlaplug._doctor.frameworks.owners import Owners
from xlaplug.checks._linking import Linking
from xlaplug.checks._loader import LoadedLibrary
from xlaplug.checks._packages import Package

_OF_TORCH = re.compile(r"_Z[A-Z]*(?:5torch|2at|3c10|6caffe2)|THP")


def undefined_symbol(
    symbol: str,
    library: LoadedLibrary,
    user: Package | None,
    named: str | None,
    linking: Linking,
    owners: Owners,
) -> Cause:
    """`library`, of the package `user`, needs `symbol`. `named` is the library that owes it."""
    torch = owners.packages.get("torch")
    about = [user.name] if user else []
    finding = linking._lacks_symbols(library, [symbol], named)
    # Another copy on disk has the symbol.
    if finding.command:
        return Cause(finding.message, finding.fix, finding.command, about, finding.id)
    needs = f"{user or library.path} needs the symbol {demangle(symbol)}"
    if known := history.REMOVED_SYMBOLS.get(symbol):
        name, release = known
        command = owners.install(user.name if user else name, f"{name}<{release}")
        message = f"{needs}, which {name} removed in {release}."
        return Cause(message, "Go back to a release that has it:", command, [*about, name])

    needed = filter(
        None, map(linking._loader._by_name.get, [named] if named else library._elf.needed)
    )
    providers = [x for x in needed if owners.of_file(x.path) not in (None, user)]
    providers = [x for x in providers if x.name == named or _stem(x) in symbol.lower()] or providers
    is_of_torch = torch and user is not torch and _OF_TORCH.match(symbol)
    provider = torch if is_of_torch else owners.of_file(providers[0].path) if providers else None
    if not user or not provider:
        return Cause(finding.message, finding.fix, about=about)
    about.append(provider.name)
    is_pair = (user.name, provider.name) == ("torch-xla", "torch")
    is_other_release = is_pair and user.version.release[:2] != provider.version.release[:2]
    if not is_other_release and any(_has_with_other_abi(x, symbol) for x in providers):
        new, old = (user, provider) if "cxx11" in symbol else (provider, user)
        return Cause(
            f"{needs}. {new} was built with the C++11 ABI, and {old} with the older one.",
            "Install builds of both that have the same _GLIBCXX_USE_CXX11_ABI. Some wheels have "
            "cxx11 in their name.",
            about=about,
        )
    message = f"{needs}, which {provider} lacks."
    if is_pair:
        return torch_mismatch(message, user, provider, owners)
    if unmet := unmet_requirement(user, provider):
        command = owners.install(provider.name, f"{provider.name}{unmet.specifier}")
        return Cause(message, f"Install what {user.name} asks for:", command, about)
    if not is_of_torch and providers[0].name != named and _stem(providers[0]) not in symbol.lower():
        return Cause(finding.message, finding.fix, about=about)
    # torch drops symbols in every release, while a C library only gains them.
    outdated = user if is_of_torch else provider
    return Cause(message, f"Upgrade {outdated.name}:", owners.upgrade(outdated), about)


def _stem(library: LoadedLibrary) -> str:
    return library.name.removeprefix("lib").partition(".")[0].lower()


def _has_with_other_abi(library: LoadedLibrary, symbol: str) -> bool:
    """Whether `library` has the same function, but for the other kind of std::string."""
    name, is_new = _function_name(symbol), "cxx11" in symbol
    last_part = name.rpartition("::")[2]
    namesakes = [x for x in library._elf.defined if last_part in x and _function_name(x) == name]
    # A library that uses the new ABI anywhere may simply have changed this function's arguments.
    if is_new:
        return bool(namesakes) and not any("cxx11" in x for x in library._elf.defined)
    has_string = "std::string" in demangle(symbol)
    return any("B5cxx11" in x or (has_string and "cxx11" in x) for x in namesakes)


def _function_name(symbol: str) -> str:
    return demangle(symbol).replace("[abi:cxx11]", "").partition("(")[0]
