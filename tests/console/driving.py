"""Pilot, with waits for what the screen shows."""

import asyncio
import contextlib
import time

from textual.errors import NoWidget
from textual.strip import Strip
from textual.widget import Widget

from tui.config.settings import ConsoleSettings
from tui.console.actions import ACTIONS
from tui.console.app import ConsoleApp
from tui.console.screens.run import RunScreen
from tui.console.screens.view import ViewScreen

LARGE = (120, 40)


def visible_region(screen, widget):
    try:
        return screen.find_widget(widget).visible_region
    except NoWidget:
        return None


class Driver:
    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app

    @property
    def screen(self):
        return self.app.screen_stack[1]

    def strips(self):
        """What the terminal shows: each visible widget's rows, laid over those below it."""
        width, height = self.app.size
        rows = [Strip.blank(width)] * height
        for screen in self.app.screen_stack[1:]:
            for widget in screen.walk_children(Widget):
                if widget.visible and (region := visible_region(screen, widget)):
                    crop = region.translate(-widget.region.offset)
                    for y, strip in enumerate(widget.render_lines(crop), region.y):
                        around = rows[y].crop(0, region.x), rows[y].crop(region.right, width)
                        rows[y] = Strip.join([around[0], strip, around[1]])
        return rows

    def text(self):
        return "\n".join(strip.text.rstrip() for strip in self.strips())

    async def do(self, *names):
        """Press each action's key, once the console offers that action."""
        for name in names:
            await self.until(lambda name=name: name in self.screen.commands(), f"action {name}")
            await self.press(ACTIONS[name].keys.split(",")[0])

    async def press(self, *keys):
        await self.pilot.press(*keys)

    async def enter(self, text):
        self.app.focused.value = text
        await self.press("enter")

    async def click_on(self, text):
        await self.sees(text)
        y, row = next((y, r) for y, r in enumerate(self.text().split("\n")) if text in r)
        await self.pilot.click(offset=(row.index(text), y))

    async def until(self, condition, what=""):
        deadline = time.monotonic() + 90
        while not condition():
            assert time.monotonic() < deadline, f"gave up waiting for {what}\n{self.text()}"
            await asyncio.sleep(0.03)

    async def sees(self, *texts):
        await self.until(lambda: all(text in self.text() for text in texts), texts)

    async def sees_no(self, text):
        await self.until(lambda: text not in self.text(), f"no {text}")

    async def is_notified(self, text):
        def shown():
            return any(text in str(toast.render()) for toast in self.app.screen.query("Toast"))

        await self.until(shown, text)


@contextlib.asynccontextmanager
async def driving(screen, size=(80, 24), **preferences):
    settings = ConsoleSettings(**{"theme": "dark", "ascii": False, **preferences})
    async with ConsoleApp(screen, settings).run_test(size=size, notifications=True) as pilot:
        yield Driver(pilot)


def attached(run, size=(80, 24), **preferences):
    return driving(RunScreen(getattr(run, "folder", run)), size, **preferences)


def viewing(path, size=(80, 24), **preferences):
    return driving(ViewScreen(path, path.name), size, **preferences)
