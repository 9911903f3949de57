"""The built-in recipes and their options, for docs/recipes.md."""

from tui.recipes.loader import BUILT_IN, Recipe, load_recipe
from tui.recipes.recipe import Option


def _code(text: str) -> str:
    return f"`{text}`".replace("|", "\\|")


def _default(option: Option) -> str:
    if option.kind == "architectures" and not option.default:
        return "the GPUs'"
    if option.from_file and not option.default:
        return f"from {_code(option.from_file)}"
    return _code(option.default) if option.default else ""


def _section(recipe: Recipe) -> str:
    content = recipe.content
    patterns = (each.split("|") for each in content.detect or ())
    files = " and ".join(" or ".join(map(_code, either)) for either in patterns)
    lines = [
        f"### {recipe.name}",
        "",
        f"{recipe.description}. Selected by {files}. Default runtime: {content.runtime}.",
        "",
        "| Option | Default | Meaning |",
        "|---|---|---|",
    ]
    for name, option in content.options.items():
        choices = f" One of {', '.join(map(_code, option.choices))}." if option.choices else ""
        lines.append(f"| `{name}` | {_default(option)} | {option.help}{choices} |")
    return "\n".join(lines)


def render() -> str:
    return "\n\n".join(_section(load_recipe(str(path))) for path in sorted(BUILT_IN.glob("*.toml")))
