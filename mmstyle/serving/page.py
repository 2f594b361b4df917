"""The Gradio page, and the same functions as an API. Users' text goes only into components that show plain text."""

import html
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gradio as gr

from mmstyle.errors import UserError
from mmstyle.serving.answers import MAX_CHARACTERS, MAX_SECONDS, Answers
from mmstyle.serving.uploads import MAX_BYTES, Uploads

MAX_QUEUE = 32  # requests that wait

# Gradio refuses a large file with the bare word "Error". This says why, and keeps the file from being sent.
_SIZE_CHECK = """<script>
for (const kind of ["change", "drop"]) addEventListener(kind, event => {
  const [file] = (event.dataTransfer ?? event.target).files ?? [];
  if (!file) return;
  const large = file.size > LIMIT * 2 ** 20, message = `${file.name} is too large: this server takes up to LIMIT MB`;
  document.getElementById("too-large").textContent = large ? message : "";
  if (large) { event.preventDefault(); event.stopPropagation(); event.target.value = ""; }
}, true);
</script>"""
_SHOWN = 12  # classes, the likeliest first


def head() -> str:
    return _SIZE_CHECK.replace("LIMIT", str(MAX_BYTES >> 20))


def build_page(answers: Answers, uploads: Uploads) -> gr.Blocks:
    with gr.Blocks(title="mmstyle", analytics_enabled=False) as page:
        forms = {"prediction": lambda: _predicting(answers, uploads), "rewriting": lambda: _rewriting(answers)}
        forms[answers.loaded.family.name]()
    return page.queue(max_size=MAX_QUEUE, default_concurrency_limit=1, api_open=False)


@contextmanager
def _refusing() -> Iterator[None]:
    """Show a user's mistake on the page. Gradio reads the message as HTML."""
    try:
        yield
    except UserError as error:
        raise gr.Error(html.escape(str(error), quote=False), print_exception=False) from None


def _predicting(answers: Answers, uploads: Uploads) -> None:
    def predict(file: str | None = None, text: str | None = None) -> dict[str, Any]:
        with _refusing(), uploads.using(file) as path:
            return answers.predict(path, text or "")

    def show(file: str | None, spoken: str | None, text: str | None) -> tuple[Any, ...]:
        with _refusing(), uploads.using(file), uploads.using(spoken):
            if file and spoken:
                raise UserError("give a file or speak, but not both")
            answer = predict(file or spoken, text)
        chances = {name: answer[f"p_{name}"] for name in answers.labels if f"p_{name}" in answer}
        return chances or _cell(answer["prediction"]), answer["text"], _moves(answer, chances), _notes(answer)

    gr.Markdown("# Try the model")
    with gr.Row():
        with gr.Column():
            limits = f"up to {MAX_SECONDS} s and {MAX_BYTES >> 20} MB"
            file = gr.File(label=f"Audio or video, {limits}", height=170, visible=answers.hears, elem_id="file")
            gr.HTML('<p id="too-large" role="alert" style="color: var(--error-text-color)"></p>', padding=False)
            spoken = gr.Audio(
                label="Or speak",
                sources=["microphone"],
                type="filepath",
                visible=answers.hears,
                elem_id="spoken",
                buttons=[],
            )
            hint = "Leave empty to have them transcribed" if answers.hears else None
            text = gr.Textbox(label="Words", placeholder=hint, max_length=MAX_CHARACTERS, visible=answers.reads_words)
            button = gr.Button("Predict", variant="primary")
            if answers.hears:
                gr.Markdown("A recording is deleted as soon as it has been answered.")
        with gr.Column():
            label = gr.Label(label="Answer", num_top_classes=_SHOWN, elem_id="answer")
            heard = gr.Textbox(
                label="Words that the model read", interactive=False, visible=answers.hears and answers.reads_words
            )
    moves = gr.Dataframe(
        label="How the answer moves", datatype="str", interactive=False, visible=False, elem_id="moves"
    )
    notes = gr.Textbox(label="Notes", interactive=False, visible=False)
    shown = gr.on(
        [button.click, text.submit],
        show,
        [file, spoken, text],
        [label, heard, moves, notes],
        api_visibility="undocumented",
        api_name="show",
    )
    for ended in (shown.success, shown.failure):  # either way, the recordings have been deleted
        ended(None, js="() => [null, null]", outputs=[file, spoken])
    inputs = [file] * answers.hears + [text]
    function = predict if answers.hears else lambda text: predict(None, text)
    gr.Button(visible=False).click(function, inputs, gr.JSON(visible=False), api_name="predict")


def _moves(answer: dict[str, Any], chances: dict[str, float]) -> dict[str, Any]:
    """Set the answer beside those without each modality."""
    names = sorted(chances, key=chances.__getitem__, reverse=True)[:_SHOWN]
    cases = {"everything": answer} | {f"without {name}": x for name, x in answer["without"].items()}
    rows = [[case, _cell(x["prediction"]), *(f"{x[f'p_{name}']:.0%}" for name in names)] for case, x in cases.items()]
    return gr.update(value={"headers": ["From", "Answer", *names], "data": rows}, visible=len(rows) > 1)


def _rewriting(answers: Answers) -> None:
    def rewrite(text: str, to: str, strength: float = 1.0) -> dict[str, Any]:
        with _refusing():
            return answers.rewrite(text or "", to, strength)

    def show(text: str, to: str, strength: float) -> tuple[Any, ...]:
        answer = rewrite(text, to, strength)
        return answer["rewrite"], _notes(answer)

    gr.Markdown("# Rewrite a sentence")
    text = gr.Textbox(label="Sentence", max_length=MAX_CHARACTERS)
    with gr.Row():
        style = gr.Dropdown(list(answers.labels), value=answers.labels[-1], label="Style")
        strength = gr.Slider(
            0, 2, 1, step=0.05, label="Strength", info="0 keeps its own style, and 1 takes the new one"
        )
    button = gr.Button("Rewrite", variant="primary")
    outputs = [
        gr.Textbox(label="Result", interactive=False),
        gr.Textbox(label="Notes", interactive=False, visible=False),
    ]
    gr.on(
        [button.click, text.submit],
        show,
        [text, style, strength],
        outputs,
        api_visibility="undocumented",
        api_name="show",
    )
    gr.Button(visible=False).click(rewrite, [text, style, strength], gr.JSON(visible=False), api_name="rewrite")


def _notes(answer: dict[str, Any]) -> dict[str, Any]:
    return gr.update(value="\n".join(answer["notes"]), visible=bool(answer["notes"]))


def _cell(prediction: object) -> str:
    return f"{prediction:.3f}" if isinstance(prediction, float) else str(prediction)
