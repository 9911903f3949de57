"""Makes every choice for a run. Nothing of the checkout is run, and no engine is asked."""

import glob
import shlex
from functools import cached_property
from pathlib import Path
from typing import cast

from msgspec import structs

from tui.config.settings import RuntimeName, Settings
from tui.errors import UsageError
from tui.recipes import catalog, install, steps
from tui.recipes.hardware import Hardware, choose_image, image_cuda, read_hardware
from tui.recipes.loader import Recipe
from tui.recipes.options import Resolution
from tui.recipes.plan import Choice, Needs, Plan, SmokeTest
from tui.recipes.template import Value, as_text
from tui.text import harmless

_ASKED = "you chose it"


def make_plan(settings: Settings) -> Plan:
    """Raises `UsageError` for a recipe, option or source that cannot be used."""
    return _Planner(settings, builds=True).build_plan()


def make_smoke_plan(settings: Settings) -> Plan:
    """A plan that builds nothing: it tests a Python as it is, or a wheel or package in a venv."""
    return _Planner(settings, builds=False).smoke_plan()


class _Planner:
    def __init__(self, settings: Settings, *, builds: bool) -> None:
        self.settings = settings
        self.builds = builds
        self.choices: list[Choice] = []
        self.recipe = self._choose_recipe()
        self.runtime = self._choose_runtime()
        self.resolution = Resolution(
            self.recipe,
            settings.options,
            source=Path(settings.source),
            runtime=self.runtime,
            hardware=lambda: self.hardware,
        )
        self.content = self.resolution.content
        self.values = self.resolution.values
        self.image = self._choose_image()

    def build_plan(self) -> Plan:
        content, values = self.content, self.values
        plan = self._plan(wants_gpu=bool(content.gpu))
        writer = steps.StepWriter(
            content, values, self.settings, self.runtime == "local", self.image
        )
        literal = {name: Value(glob.escape(value.text)) for name, value in values.items()}
        return structs.replace(
            plan,
            choices=(*plan.choices, *self.resolution.choices),
            needs=self._needs(plan.needs.gpu, writer.build_environment()),
            steps=writer.steps(),
            wheel=as_text(content.wheel or "", literal) or None,
            artefact=self._artefact(),
        )

    def smoke_plan(self) -> Plan:
        asked = self.settings.smoke
        plan = self._plan(wants_gpu=False)
        smoke = plan.smoke or SmokeTest(framework="import", device="cpu")
        python = asked.python or steps.DEFAULT_PYTHON
        if not (asked.wheel or asked.package):
            return structs.replace(plan, smoke=structs.replace(smoke, python=python))
        installing = install.install_steps(
            shlex.quote(python),
            asked.package,
            extras=as_text(self.content.extras or "", self.values) if smoke.device == "gpu" else "",
            beside=self.content.install_with,
            inherit=bool(self.content.inherit_packages),
        )
        return structs.replace(plan, smoke=structs.replace(smoke, python=None), steps=installing)

    def _plan(self, *, wants_gpu: bool) -> Plan:
        smoke = self._choose_smoke()
        wants_gpu = wants_gpu or (smoke is not None and smoke.device == "gpu")
        gpus = self._choose_gpus(wants_gpu)
        return Plan(
            recipe=self.recipe.name,
            source=self.settings.source,
            runtime=self.runtime,
            image=self.image,
            image_cuda=image_cuda(self.image or ""),
            gpus=gpus,
            options=self.resolution.options,
            choices=tuple(self.choices),
            needs=Needs(gpu=wants_gpu and gpus != "none"),
            smoke=smoke,
            builds=self.builds,
        )

    @cached_property
    def hardware(self) -> Hardware:
        if self.runtime == "kubernetes":
            return Hardware(reason="the cluster's GPUs cannot be seen from here")
        return read_hardware(self.settings.gpus or "all")

    def _choose(self, name: str, value: str, reason: str) -> str:
        self.choices.append(Choice(name, value, reason, f"--{name}"))
        return value

    def _choose_recipe(self) -> Recipe:
        source = Path(self.settings.source)
        if not source.is_dir():
            raise UsageError(harmless(f"There is no folder {source}."), "Check --source.")
        if self.settings.recipe:
            recipe, reason = catalog.load_recipe(self.settings.recipe), _ASKED
        elif detection := catalog.detect(source):
            recipe, reason = detection.recipe, detection.reason
        else:
            raise UsageError(
                harmless(f"No recipe fits {source}."),
                "Go to the top of a checkout, or give --source DIR or --recipe NAME "
                f"({', '.join(catalog.names())}). `stoker run -- COMMAND` needs no recipe.",
            )
        self._choose("recipe", recipe.name, reason)
        return recipe

    def _choose_runtime(self) -> RuntimeName:
        settings = self.settings
        implying = [key for key in ("container", "image", "dockerfile") if getattr(settings, key)]
        if settings.runtime:
            runtime, reason = settings.runtime, _ASKED
        elif implying:
            runtime, reason = "docker", f"you gave --{implying[0]}"
        elif self.builds:
            runtime, reason = self.recipe.content.runtime or "local", "the recipe's"
        else:
            runtime, reason = "local", "nothing is built"
        return cast(RuntimeName, self._choose("runtime", runtime, reason))

    def _choose_image(self) -> str | None:
        settings = self.settings
        if self.runtime == "local" or settings.container:
            return None
        if settings.image:
            return self._choose("image", settings.image, _ASKED)
        if settings.dockerfile:
            return None
        if self.runtime == "lxd":
            raise UsageError(
                "Recipes name Docker images, and LXD cannot start those.",
                "Give --image, such as ubuntu:22.04, or --container.",
            )
        images = tuple(as_text(image, self.values) for image in self.content.image or ())
        if not images:
            raise UsageError(
                f"The {self.recipe.name} recipe names no image for {self.runtime}.",
                "Give --image NAME, or --runtime local.",
            )
        hardware = self.hardware if any(map(image_cuda, images)) else Hardware()
        self.choices.append(choose_image(images, hardware))
        return self.choices[-1].value

    def _choose_gpus(self, wanted: bool) -> str:
        if self.settings.gpus:
            return self._choose("gpus", self.settings.gpus, _ASKED)
        if wanted:
            return self._choose("gpus", "all", "the smoke test takes those that are free by then")
        return self._choose("gpus", "none", "nothing here needs one")

    def _choose_smoke(self) -> SmokeTest | None:
        own, asked = self.content.smoke, self.settings.smoke
        if not (own.framework or own.modules or self.content.wheel):
            return None
        framework = own.framework or "import"
        device = own.device or ("gpu" if self.content.gpu and framework != "import" else "cpu")
        reason = "the build is for GPUs" if device == "gpu" else "the recipe's"
        if asked.device:
            device, reason = asked.device, _ASKED
        self._choose("device", device, reason)
        return SmokeTest(
            framework=framework,
            device=device,
            ranks=asked.ranks or own.ranks,
            python=None if self.content.wheel else self._python(),
            modules=own.modules,
            library_path=tuple(as_text(folder, self.values) for folder in own.library_path),
        )

    def _artefact(self) -> str | None:
        artefact, settings = as_text(self.content.artefact or "", self.values), self.settings
        mounted = (settings.source, *(mount.target for mount in settings.mounts))
        is_ours = self.runtime in ("docker", "lxd") and not settings.container
        if (
            is_ours
            and artefact.startswith("/")
            and not any(map(Path(artefact).is_relative_to, mounted))
        ):
            raise UsageError(
                f"The result would be left in {artefact} inside the container, and lost with it.",
                f"Give --mount {shlex.quote(f'{artefact}:{artefact}')}, or use the checkout.",
            )
        return artefact or None

    def _python(self) -> str:
        return as_text(self.content.python or "", self.values) or steps.DEFAULT_PYTHON

    def _needs(self, gpu: bool, preamble: str) -> Needs:
        content, own = self.content, self.content.needs
        uses_python = content.wheel or content.requirements or content.python
        from_apt = ("python", *(own.tools if content.packages else ()))
        return Needs(
            gpu=gpu,
            cuda=bool(own.cuda),
            cudnn=bool(own.cudnn),
            nccl=bool(own.nccl),
            submodules=bool(own.submodules),
            unused_submodules=own.unused_submodules,
            downloads=own.downloads,
            disk_bytes=int((own.disk_gib or 0) * (1 << 30)),
            open_files=own.open_files or 0,
            python=self._python() if uses_python and "$" not in (content.python or "") else None,
            tools={name: as_text(version, self.values) for name, version in own.tools.items()},
            preamble=preamble,
            python_modules=own.python_modules,
            from_setup=(*own.from_setup, *(() if self.runtime == "local" else from_apt)),
        )
