"""The three pages in a real browser, in sequences of actions: for recordings, for text and for a rewriter."""

import re
from contextlib import contextmanager
from pathlib import Path

import attrs
import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import mmstyle
from helpers import media, talk, train
from helpers.served import MARKUP, clip, left_in
from mmstyle.serving.answers import Answers
from mmstyle.serving.server import listening
from mmstyle.timelines.formats import as_srt
from mmstyle_plugins.aligners.whisper import Whisper

# Each element with text of its own: its colour, and that of the nearest ground behind it.
COLOURS = """() => [...document.body.querySelectorAll("*")]
  .filter(e => e.checkVisibility() && [...e.childNodes].some(n => n.nodeType === 3 && n.data.trim())).map(e => {
    let ground = e;
    while (getComputedStyle(ground).backgroundColor === "rgba(0, 0, 0, 0)") ground = ground.parentElement;
    return [getComputedStyle(e).color, getComputedStyle(ground).backgroundColor];
  })"""


@pytest.fixture(scope="module")
def browser(chromium):
    microphone = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream", "--mute-audio"]
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(**chromium | {"args": chromium["args"] + microphone})


@contextmanager
def opened(browser, answers):
    """Serves a run and opens its page. Fails on a dialog, a script's error, or a request to another host."""
    with listening(answers, "127.0.0.1", 0) as (address, uploads):
        page, problems = browser.new_page(), []
        page.on("request", lambda request: address in request.url or problems.append(request.url))
        page.on("dialog", lambda dialog: problems.append(dialog.dismiss()))
        page.on("pageerror", lambda error: problems.append(error))
        page.goto(address)
        yield page
        assert page.locator("img").count() == 0
        assert problems == []
    assert left_in(uploads) == []


def assert_readable(page):
    """WCAG's contrast for level AA, and no sideways scrolling on a phone."""
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        rgb = np.array([[re.findall(r"\d+", colour)[:3] for colour in pair] for pair in page.evaluate(COLOURS)], float)
        linear = np.where(rgb / 255 < 0.04045, rgb / 255 / 12.92, ((rgb / 255 + 0.055) / 1.055) ** 2.4)
        darker, lighter = np.sort(linear @ [0.2126, 0.7152, 0.0722]).T
        assert ((lighter + 0.05) / (darker + 0.05)).min() >= 4.5


def press(page, name):
    page.get_by_role("button", name=name).click()


def test_the_page_for_recordings(voiced, browser, monkeypatch):
    monkeypatch.setattr("mmstyle.serving.page.MAX_BYTES", 1 << 20)
    monkeypatch.setattr(Whisper, "align", talk.bursts)
    Path("large.wav").write_bytes(bytes(2 << 20))
    Path("notes.txt").write_text("a line of notes\n" * 200)
    with opened(browser, answers := Answers(voiced._loaded)) as page:
        answer, words, choose = (
            page.locator("#answer"),
            page.get_by_label("Words", exact=True),
            page.locator("#file").set_input_files,
        )

        def assert_answer(file, text=None):
            expect(answer.locator(".verdict")).to_be_visible()
            (row,) = voiced.predict(file, text=text)
            expect(answer.locator(".heard")).to_contain_text(row["text"])
            expect(answer.locator(".verdict")).to_have_text(row["prediction"])
            expect(answer.locator("h2")).to_contain_text(file.name)
            expect(answer).to_contain_text(f"{MARKUP}{row[f'p_{MARKUP}']:.0%}")
            expect(words).to_have_value(row["text"])

        choose("large.wav")
        expect(answer).to_contain_text("large.wav is too large: this server takes up to 1 MB")
        choose("notes.txt"), press(page, "Predict")
        expect(answer.get_by_role("alert")).to_have_text("notes.txt: is a text file, not audio or video")

        choose(clip(voiced))
        expect(answer).to_be_empty()
        press(page, "Predict")
        assert_answer(clip(voiced))
        words.fill(f"so calm {MARKUP}")  # a correction keeps the recording
        expect(answer).to_be_empty()
        words.press("Enter")
        assert_answer(clip(voiced), f"so calm {MARKUP}")
        expect(answer).to_contain_text("without audio")
        assert_readable(page)

        pending = f"1.wav: {voiced.predict(clip(voiced, 1))[0]['prediction']}"
        with answers.turn:  # a second file comes while the first waits
            choose(clip(voiced, 1))
            expect(words).to_have_value("")
            press(page, "Predict"), choose(clip(voiced, 2))
        expect(page.locator("#earlier summary").first).to_have_text(pending)
        expect(answer).to_be_empty()
        press(page, "Predict")
        assert_answer(clip(voiced, 2))

        press(page, "Record")
        expect(page.locator("#record")).to_have_text(re.compile(r"Stop \(0:0[1-9]"))
        press(page, "Predict")
        expect(answer.locator(".verdict")).to_be_visible()
        expect(answer.locator("h2")).to_have_text("recording 1")

        press(page, "Remove"), words.fill("typed alone"), press(page, "Predict")
        expect(answer).to_contain_text("audio: masked")
        expect(answer).to_contain_text("the model knows none of these words")
        assert "clip" not in answer.inner_text()

        info = voiced._loaded.info
        spoken = attrs.evolve(info.data, sound=attrs.evolve(info.data.sound, speech=True))
        monkeypatch.setattr(voiced._loaded, "info", attrs.evolve(info, data=spoken))
        choose(media.write_media("silence.wav", np.zeros(16_000))), press(page, "Predict")
        expect(answer.locator(".verdict")).to_have_text("No speech heard")


def test_a_long_recording_gets_a_timeline_that_plays(voiced, browser, monkeypatch):
    monkeypatch.setattr(Whisper, "align", talk.bursts)
    call = media.write_media("call.wav", talk.conversation()[0], layout="stereo")
    rows = mmstyle.timeline(voiced, call, speakers="channels")
    with opened(browser, Answers(voiced._loaded)) as page:
        page.locator("#file").set_input_files(call)
        page.get_by_text("Options for a timeline").click()
        page.get_by_label("Speakers").select_option("channels")
        press(page, "Predict")
        lines = [re.compile(re.escape(row["speaker"] + row["prediction"] + row["text"])) for row in rows]
        expect(page.locator("#answer tbody tr")).to_have_text(lines)
        page.locator(".lane").nth(1).locator("button").nth(2).click()
        expect(page.locator("tr.playing")).to_have_text(lines[5])
        expect(player := page.locator("#answer audio")).to_have_js_property("paused", True)
        played = player.evaluate("player => [player.played.start(0), player.currentTime]")
        assert played[0] == pytest.approx(rows[5]["start"], abs=0.01)
        assert rows[5]["end"] <= played[1] < rows[7]["start"]
        with page.expect_download() as download:
            page.get_by_role("link", name="srt").click()
        assert download.value.suggested_filename == "call.srt"
        assert Path(download.value.path()).read_text(encoding="utf-8") == as_srt(rows)
        assert_readable(page)


def test_the_page_for_text(browser):
    Path("d.csv").write_text(
        "text,label\n" + "".join(f"film {n} w{n % 7},{n % 7 - 3 + 0.1 * (n % 7 % 6 > 0)}\n" for n in range(42))
    )
    run = train("d.csv", {"use.task": "sentiment", "use.fusion": "none", "use.normalizer": "layernorm"})
    with opened(browser, Answers(run._loaded)) as page:
        answer, words = page.locator("#answer"), page.get_by_label("Words")
        words.fill("long " * 525 + "x"), press(page, "Predict")
        expect(answer).to_contain_text("the text has 2,626 characters, and this server takes up to 2,000")
        words.fill("film w3"), press(page, "Predict")
        expect(answer.locator(".verdict")).to_have_text(f"{run.predict(['film w3'])[0]['prediction']:.2f}")
        expect(answer.locator(".scale")).to_contain_text("This is sentiment. Its data's labels run from -3 to 3.")
        expect(page.get_by_role("alert")).to_have_count(0)
        words.fill(""), press(page, "Predict")
        expect(answer).to_have_text("No inputtype a sentence")
    words.fill("film w2"), press(page, "Predict")  # the server has stopped
    expect(answer).to_contain_text("The server does not answer")
    expect(answer.locator(".verdict")).to_have_count(0)


@pytest.mark.filterwarnings("ignore:line 1")
def test_the_page_for_a_rewriter_works_by_keyboard(rewriter, browser):
    sentence = f"The food was good. {MARKUP}"
    with opened(browser, Answers(rewriter._loaded)) as page:
        for typed in (sentence, "negative", "0.5", "\n"):
            page.keyboard.press("Tab"), page.keyboard.type(typed)
        expect(result := page.get_by_label("Result")).to_have_value(
            rewriter.transfer(sentence, "negative", strength=0.5)[0]
        )
        expect(page.locator("#answer h2")).to_contain_text("to negative, at 0.5")
        page.keyboard.press("Tab")
        expect(result).to_be_focused()
        assert_readable(page)
