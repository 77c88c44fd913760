"""Generate the README's screenshot from a real run: ask, send a hint to the finished run, and export the screen.

.venv/bin/python -m scripts.screenshot [--model local]
"""

import argparse
import asyncio
import re
from functools import partial
from pathlib import Path

from cds_tui.screen.app import CdsApp
from cds_tui.screen.launch import LaunchOptions

SCREENSHOT_PATH = Path(__file__).parents[1] / "docs" / "screenshot.svg"
TERMINAL_SIZE = (116, 31)
INPUT_LINES = ("A hall has 14 rows of 12 seats. How many people can sit?", "/hint 8 of the seats are broken.")


async def capture_screenshot(model: str) -> str:
    app = CdsApp(LaunchOptions({"model": model}))
    async with app.run_test(size=TERMINAL_SIZE) as pilot:
        while not app.home.front_end:
            await pilot.pause(0.1)
        for rounds, line in enumerate(INPUT_LINES, 1):
            app.home.enqueue_job(partial(app.home.front_end.chat.submit_line, line))
            while not ((turn := app.home.front_end.chat.state.turn) and turn.outcome and len(turn.rounds) >= rounds):
                if turn and turn.outcome and not turn.outcome.answer:
                    raise SystemExit(turn.outcome.note)
                await pilot.pause(0.5)
        await pilot.press("ctrl+f")
        await pilot.pause(1)
        return app.export_screenshot(title="cds")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="local")
    svg = asyncio.run(capture_screenshot(parser.parse_args().model))
    # Remove the web fonts, so that displaying the SVG makes no network request.
    SCREENSHOT_PATH.write_text(re.sub(r"@font-face \{.*?\}", "", svg, flags=re.DOTALL), encoding="utf-8")
