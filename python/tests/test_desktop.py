import shutil
import struct

import pytest

from cofferdam import AsyncSandbox, CofferdamError, InvalidArgumentError, Sandbox
from support import unavailable, wait_until


def size(png):
    assert png.startswith(b"\x89PNG\r\n\x1a\n")
    return struct.unpack(">II", png[16:24])


@pytest.mark.anyio
async def test_a_sandbox_with_no_display(async_box: AsyncSandbox):
    platform = await async_box.platform()
    assert (platform.os, platform.workspace, platform.network) == ("linux", "/workspace", "none")
    assert (platform.uid, platform.displays) == (int((await async_box.exec("id -u")).stdout.text), ())
    with pytest.raises(CofferdamError, match="display_unavailable"):
        await async_box.screenshot()


@pytest.mark.usefixtures("transport")
def test_a_desktop_is_seen_and_driven():
    if not (shutil.which("Xvfb") and shutil.which("xterm")):
        unavailable("Xvfb and xterm are not installed")
    options = {"service": "Xvfb :7 -screen 0 640x480x24 -noreset", "ready": "test -S /tmp/.X11-unix/X7"}
    with Sandbox.create(env={"DISPLAY": ":7"}, **options) as box:
        assert [(one.name, one.width, one.height) for one in box.platform().displays] == [(":7", 640, 480)]
        terminal = box.start("""xterm -geometry 40x10+0+0 -T typing -e sh -c 'read a; echo "$a" > typed'""")
        wait_until(lambda: any(one.visible for one in box.desktop("windows").windows))
        [window] = box.desktop("windows").windows
        assert (window.title, window.class_name) == ("typing", "XTerm")
        assert size(box.screenshot(region=(10, 10, 100, 50))) == (100, 50)
        assert size(box.screenshot(scale=0.5)) == (320, 240)
        box.desktop("click", x=20, y=30)
        assert box.desktop("cursor", absolute=True).cursor == pytest.approx((40, 60), abs=1)
        for _ in range(2):
            box.desktop("type", text="Once", id="once")
        box.desktop("key", key="enter")
        terminal.wait()
        assert box.read_file("typed") == b"Once\n"
        box.desktop("set_clipboard", text="é")
        assert box.desktop("get_clipboard").clipboard == "é"
        with pytest.raises(InvalidArgumentError, match="x and y"):
            box.desktop("move", x=1)
        box.stop()
        with pytest.raises(CofferdamError, match="observe_first"):
            box.desktop("click", x=1, y=1)
