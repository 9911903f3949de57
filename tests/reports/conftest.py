from tests.recipes.conftest import offline_pip, user_recipe  # noqa: F401
from tests.telemetry.conftest import no_engines  # noqa: F401
