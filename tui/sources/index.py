"""Finds a requirement's source archive on the user's indexes. Nothing of the project is run."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import cast

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version
from unearth import Link, collector
from unearth.evaluator import Evaluator, Package
from unearth.fetchers import Fetcher

from tui.base.errors import UsageError
from tui.config.settings import Settings
from tui.runtimes.environment import pip_configuration
from tui.sources import store
from tui.sources.archives import keep_link
from tui.sources.client import UnreachableError, network_errors, open_client
from tui.sources.kinds import ARCHIVE_SUFFIX, public_url
from tui.sources.progress import report
from tui.sources.store import FetchedTree

_DEFAULT_INDEX = "https://pypi.org/simple"
_FROM_GIT = "Build it from its repository: stoker build URL@REF"


def _is_on(pip: Mapping[str, str], option: str) -> bool:
    return pip.get(option, "").lower() in ("1", "y", "yes", "t", "true", "on")


def _as_url(place: str) -> str:
    is_url = "://" in place or place.startswith("file:")
    return place if is_url else Path(os.path.abspath(os.path.expanduser(place))).as_uri()


def _indexes(pip: Mapping[str, str], chosen: str | None) -> list[str]:
    if _is_on(pip, "no-index") and not chosen:
        return []
    first = chosen or pip.get("index-url") or _DEFAULT_INDEX
    return [_as_url(place) for place in (first, *pip.get("extra-index-url", "").split())]


def _is_pinned(requirement: Requirement) -> bool:
    return any(s.operator in ("==", "===") and "*" not in s.version for s in requirement.specifier)


def fetch_requirement(requirement: Requirement, settings: Settings) -> FetchedTree:
    name, pip = canonicalize_name(requirement.name), pip_configuration(settings.env)
    indexes = _indexes(pip, settings.pip_index)
    folders = [_as_url(place) for place in pip.get("find-links", "").split()]
    searched = tuple(map(public_url, (*indexes, *folders)))
    kept = store.load_downloads(name)
    matching = requirement.specifier.filter(kept, prereleases=True)
    pinned = max(matching, key=Version, default=None) if _is_pinned(requirement) else None
    if pinned and kept[pinned].indexes == searched:
        return FetchedTree(kept[pinned].path, f"{name}=={pinned}")
    report(f"Looking for the source archive of {requirement}")
    with open_client(pip, [*indexes, *folders]) as client:
        pages = [(f"{index.rstrip('/')}/{name}/", False) for index in indexes]
        pages += [(url, True) for url in folders]
        packages, failures = _search(cast(Fetcher, client), name, pages)
        try:
            best = _choose(requirement, packages, searched, prereleases=_is_on(pip, "pre"))
        except UsageError:
            if not failures:
                raise
            if not pinned:
                raise failures[0] from None
            report(f"{failures[0].cause} The tree that was kept is used.")
            return FetchedTree(kept[pinned].path, f"{name}=={pinned}")
        for failure in failures:
            report(failure.cause)
        version = str(_version(best))
        download = keep_link(best.link, client)
    # A file on this machine may be replaced, and costs little to look at again.
    store.save_download(
        name, replace(download, indexes=() if best.link.is_file else searched), version
    )
    return FetchedTree(download.path, f"{name}=={version}")


def _links(fetcher: Fetcher, page: Link, is_find_links: bool) -> Iterable[Link]:
    if page.is_file:
        if not page.file_path.exists():
            return []
        if page.file_path.is_dir() and not is_find_links:
            page = Link.from_path(page.file_path / "index.html")
        elif page.file_path.is_dir() or ARCHIVE_SUFFIX.search(page.filename):
            return collector.collect_links_from_location(fetcher, page, expand=True)
    elif is_find_links and ARCHIVE_SUFFIX.search(page.filename):
        return [page]
    found = collector.fetch_page(fetcher, page)
    is_json = "json" in found.content_type.lower()
    return collector.parse_json_response(found) if is_json else collector.parse_html_page(found)


def _search(
    fetcher: Fetcher, name: str, pages: Sequence[tuple[str, bool]]
) -> tuple[list[Package], list[UsageError]]:
    """Every file of the project, and why each page that could not be read was not."""
    # The Python that the build is for is not known yet, so no file is ruled out by its tags.
    evaluator = Evaluator(name, ignore_compatibility=True, allow_yanked=True)
    packages: list[Package] = []
    failures: list[UsageError] = []
    for url, is_find_links in pages:
        page, shown = Link(url), public_url(url)
        try:
            # As pip does, take plain http only from this machine and from a trusted host.
            if not collector.is_secure_origin(fetcher, page):
                advice = f"Use https, or set PIP_TRUSTED_HOST={page.parsed.hostname}."
                failures.append(UsageError(f"{shown} is plain http, and not trusted.", advice))
                continue
            with network_errors(url):
                links = _links(fetcher, page, is_find_links)
                packages += filter(None, map(evaluator.evaluate_link, links))
        except UnreachableError as error:
            failures.append(error)
        except (collector.LinkCollectError, ValueError, KeyError) as error:
            if "(404)" not in str(error):
                advice = "Check the index's address and login, or name another with --pip-index."
                failures.append(UsageError(f"Cannot read {shown}: {error}.", advice))
    return packages, failures


def _version(package: Package) -> Version:
    return Version(package.version or "0")


def _choose(
    requirement: Requirement, packages: list[Package], searched: Sequence[str], *, prereleases: bool
) -> Package:
    name = requirement.name
    if not packages:
        places = ", ".join(searched) or "any index, since pip's no-index is set"
        raise UsageError(
            f"There is no folder {name} here, and no project of that name at {places}.",
            "Check the name, or give the index that has it with --pip-index.",
        )
    # A yanked file counts only when it is asked for by its exact version.
    offered = [p for p in packages if not p.link.is_yanked or _is_pinned(requirement)]
    sources = [p for p in offered if ARCHIVE_SUFFIX.search(p.link.filename)]

    def matching(candidates: list[Package]) -> list[Package]:
        versions = {_version(package) for package in candidates}
        allowed = set(requirement.specifier.filter(versions, prereleases=prereleases or None))
        allowed = allowed or set(requirement.specifier.filter(versions, prereleases=True))
        return [package for package in candidates if _version(package) in allowed]

    releases = matching(offered)
    newest = sorted({_version(package) for package in sources}, reverse=True)[:5]
    others = f"The newest versions with a source archive: {', '.join(map(str, newest))}."
    if not releases:
        cause = f"The index has no release that matches {requirement} and is not yanked."
        raise UsageError(cause, others if newest else _FROM_GIT)
    choices = [package for package in releases if package in sources]
    if not choices:
        raise UsageError(
            f"{requirement} has only wheels on the index, and no source archive.",
            f"{_FROM_GIT}\n{others}" if newest else _FROM_GIT,
        )
    best = max(choices, key=lambda package: (not package.link.is_yanked, _version(package)))
    if best.link.is_yanked:
        reason = best.link.yank_reason
        given = f": {reason}" if reason and isinstance(reason, str) else "."
        report(f"{name} {best.version} was yanked from the index{given}")
    elif (latest := Version(max(map(_version, releases)).public)) > _version(best):
        report(f"{name} {latest} has only wheels, so the older {best.version} is built.")
    return best
