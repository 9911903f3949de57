from tests.checks.cases import case
from tui.checks.network import Host

FORGE = Host("forge.example", "Could not resolve host", has_submodules=True)
FILES = Host("files.example", "Connection refused")

CASES = [
    case("network-hosts", "pass", [], says="needs none"),
    case("network-hosts", "pass", [Host("forge.example")], says="forge.example"),
    case("network-hosts", "fail", [FORGE], says="--git-mirror"),
    case("network-hosts", "fail", [FORGE, FILES], says="files.example (Connection refused)"),
    case("network-hosts", "warn", [FILES], says="https_proxy"),
    case("network-hosts", "skip", [], remote=True),
]
