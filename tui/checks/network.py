"""The hosts that a build fetches from."""

import contextlib

from msgspec import Struct

from tui.checks.definition import CheckContext, CheckGroup, HostFact, required_if
from tui.checks.facts import some
from tui.checks.inspector import ask_probes
from tui.checks.judgement import Judgement, failed, passed, skipped, warned
from tui.checks.source import SUBMODULES

CHECKS = CheckGroup("Source")


class Host(Struct, frozen=True):
    name: str
    # Why it cannot be reached. Empty when it can.
    problem: str = ""
    # False for a host that the build downloads from.
    has_submodules: bool = False


def _submodule_urls(context: CheckContext) -> tuple[str, ...]:
    if not context.needs.submodules:
        return ()
    (found,) = ask_probes([SUBMODULES], context, None)
    if isinstance(found, Exception):
        raise found
    is_fetched = found.empty or "submodules" in context.needs.from_setup
    return tuple(found.urls) if is_fetched else ()


def _try_hosts(context: CheckContext) -> list[Host]:
    if context.remote:
        return []
    urls = [(True, url) for url in _submodule_urls(context)]
    urls += [(False, url) for url in context.needs.downloads]
    if not urls:
        return []
    from tui.checks.reaching import Routes, try_all

    routes, attempts = Routes(context), {}
    for is_git, url in urls:
        # A malformed address names no host. The step that uses it says what is wrong with it.
        with contextlib.suppress(ValueError):
            if route := routes.for_git(url) if is_git else routes.for_download(url):
                attempts[is_git, route[0]] = route[1]
    return [Host(name, problem, is_git) for (is_git, name), problem in try_all(attempts).items()]


def _listed(hosts: list[Host]) -> str:
    return some([f"{host.name} ({host.problem})" for host in hosts], shown=6)


@CHECKS.add(
    "network-hosts",
    "Hosts to fetch from",
    HostFact(_try_hosts, timeout_s=20),
    why="A host that cannot be reached stops a build only after the image is pulled, or hours in.",
    need=lambda context: required_if(context.needs.submodules or context.needs.downloads),
)
def hosts(context: CheckContext, found: list[Host]) -> Judgement:
    if context.remote:
        return skipped("The build runs on another machine, whose network is not this one's")
    for_git = [host for host in found if host.problem and host.has_submodules]
    others = [host for host in found if host.problem and not host.has_submodules]
    proxy = "Set https_proxy if this network has a proxy."
    if for_git:
        also = f"; nor, for the build's downloads, {_listed(others)}" if others else ""
        return failed(
            f"Cannot reach, for the empty submodules, {_listed(for_git)}{also}",
            "Name a mirror of GitHub with `--git-mirror URL`, or of another host with "
            f"`--git-mirror HOST=URL`. A folder of repositories will do as well. {proxy}",
        )
    if others:
        return warned(
            f"Cannot reach, for the build's downloads, {_listed(others)}",
            f"{proxy} Without one, the build works only if an earlier build left the files.",
        )
    names = list(dict.fromkeys(host.name for host in found))
    return passed(f"Reached {some(names)}" if names else "The build needs none")
