"""The HTML report in headless Chromium, and reports on Triton's own code."""

import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
from click.testing import CliRunner

import wavetile
import wavetile.language as tl
from wavetile.cli import main
from wavetile.explain.page import page
from wavetile.explain.report import kernel_report
from wavetile.layout import Layout

# Uses the page as a reader would, and leaves what it saw in the title.
READER = """<script>{
const $ = selector => document.querySelector(selector);
const all = selector => [...document.querySelectorAll(selector)];
const seen = { errors, images: all("img").length, source: $(".source").textContent, linked: {} };
all(".line").find(line => line.textContent.includes("tl.store")).click();
for (const tab of all("button[data-stage]")) {
  tab.click();
  seen.linked[tab.dataset.stage] = all(".listing:not([hidden]) .lit").map(line => line.textContent).join();
}
const canvas = $("canvas"), { left, top } = canvas.getBoundingClientRect(), { width, height } = canvas.layout;
const at = { clientX: Math.ceil(left) + 200 * width, clientY: Math.ceil(top) + 77 * height, bubbles: true };
canvas.dispatchEvent(new MouseEvent("mousemove", at));
Object.assign(seen, { tip: $(".tip").textContent, layout: JSON.parse(canvas.dataset.layout) });
seen.pictures = all("button[data-color]").map(button => (button.click(), canvas.toDataURL()));
seen.elements = all(".cards figure:has(canvas) *").length;
seen.requests = performance.getEntriesByType("resource").length;
document.title = JSON.stringify(seen);
}</script>"""
WATCHER = "<script>const errors = []; onerror = message => errors.push(message);</script>"


def in_chromium(text, folder):
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    assert browser, "this test needs chromium on PATH"
    file = folder / "page.html"
    file.write_text(
        text.replace("</head>", f"{WATCHER}</head>").replace("</body>", f"{READER}</body>"), "utf-8"
    )
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-sync"
    flags += " disable-component-update dump-dom" + " no-sandbox" * (
        hasattr(os, "geteuid") and os.geteuid() == 0
    )
    command = [
        browser,
        *(f"--{flag}" for flag in flags.split()),
        f"--user-data-dir={folder}/profile",
        file.as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    return json.loads(html.unescape(re.search(r"<title>(.*?)</title>", dom)[1]))


@wavetile.jit
def fill(out):
    places = tl.arange(0, 256)[:, None] * 256 + tl.arange(0, 256)[None, :]  # </script><img src=x>
    tl.store(out + places, 1)


def test_the_page_links_lines_and_draws_a_large_tile(tmp_path):
    compiled = fill.compile(np.empty((256, 256), np.int8), target="gfx942", num_warps=8)
    seen = in_chromium(page([[kernel_report(compiled.binary)]]), tmp_path)
    assert (seen["errors"], seen["images"], seen["requests"]) == ([], 0, 0)
    assert "# </script><img src=x>" in seen["source"]
    assert sorted(seen["linked"]) == ["amdgcn", "llir", "ttgir", "ttir"]
    assert all("store" in lines and "make_range" not in lines for lines in seen["linked"].values())

    layout = Layout(**seen["layout"])
    row, column, warp, lane, register = map(int, re.findall(r"\d+", seen["tip"]))
    assert layout.shape == (256, 256)
    assert abs(row - 77) <= 1 and abs(column - 200) <= 1
    assert layout.coordinates(layout.at(register, lane, warp)) == (row, column)
    assert len(set(seen["pictures"])) == 3
    assert seen["elements"] < 20  # a canvas, not an element for each cell


SCRIPT = """
import torch, triton, triton.language as tl

@triton.jit
def every_third(x, out, BLOCK: tl.constexpr):
    index = tl.arange(0, BLOCK)
    values = tl.load(x + 3 * index)
    tl.store(out + index, values - tl.max(values))

compiled = every_third[(1,)](torch.zeros(6144).half(), torch.zeros(2048).half(), BLOCK=2048)
open(__file__ + ".ttgir", "w").write(compiled.asm["ttgir"])
"""


def explain(*args):
    result = CliRunner().invoke(main, ["explain", "--json", "-", *map(str, args)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)["kernels"]


def test_tritons_code_and_its_dump_are_explained_by_source_line(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))  # its cache would keep an earlier file's name
    script = tmp_path / "thirds.py"
    script.write_text(SCRIPT)
    ours, theirs = explain("--versus", "triton", script)
    (dump,) = explain(f"{script}.ttgir")  # Triton ran last
    assert (ours["compiler"], theirs["compiler"]) == ("wavetile", "triton")
    for report in (ours, theirs, dump):
        narrow = report["findings"][0]
        assert (narrow["kind"], narrow["file"], narrow["line"]) == ("narrow", str(script), 7)
        assert {line["file"] for line in report["lines"]} <= {str(script), ""}  # not `tl.max`'s own file
    assert ours["global_bytes"] == theirs["global_bytes"] == 2 * 2048 * 2
