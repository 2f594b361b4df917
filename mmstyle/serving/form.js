// The page's behaviour. Users' text enters the page only as text nodes, never as markup.
//
// Each request gets a card that names its own input. When the input changes, the card moves under "Earlier answers",
// where one that is still pending goes on. The recording stays in the browser, and is sent again with each request.

const model = JSON.parse(document.getElementById("model").textContent);
const form = document.querySelector("form");
const [answer, earlier, words, picker] = ["answer", "earlier", "text", "file"].map(id => document.getElementById(id));
const KEPT = 20; // earlier answers
const SHOWN = 12; // classes, the likeliest first

let recording = null;
let wordsAreUsed = false; // by an earlier input, so that they must not pass to a new recording
let recorder = null;
let recordings = 0;

function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function table(header, rows) {
  const head = element("tr", {}, ...header.map(name => element("th", { scope: "col" }, name)));
  const body = rows.map(cells => element("tr", {}, ...cells.map(cell => element("td", {}, ...[cell].flat()))));
  const whole = element("table", {}, element("thead", {}, head), element("tbody", {}, ...body));
  return element("div", { className: "scroll", tabIndex: 0 }, whole);
}

const paragraph = (className, text) => element("p", { className }, text);
const percent = share => `${Math.round(100 * share)}%`;

function clock(seconds) {
  const time = new Date(1000 * Math.round(seconds)).toISOString();
  return time.slice(seconds >= 3599.5 ? 12 : seconds >= 599.5 ? 14 : 15, 19);
}

// Cards

class Card {
  constructor(title) {
    this.title = title;
    this.urls = [];
    this.request = new AbortController();
    this.body = element("article", {}, element("h2", {}, title));
    this.summary = element("summary", {}, `${title}: waiting`);
    retire();
    Card.current = this;
    answer.append(this.body);
  }

  show(outcome, ...nodes) {
    this.summary.textContent = `${this.title}: ${outcome}`;
    this.body.replaceChildren(this.body.firstChild, ...nodes);
    if (Card.current === this) this.body.firstChild.scrollIntoView({ block: "nearest" });
  }

  fail(message) {
    this.failed = true;
    this.show("no answer", element("p", { className: "error", role: "alert" }, message));
  }

  url(blob) {
    this.urls.push(URL.createObjectURL(blob));
    return this.urls.at(-1);
  }
}

const retired = [];

function retire() {
  const card = Card.current;
  Card.current = null;
  answer.replaceChildren();
  if (!card || card.failed) return;
  card.place = element("details", {}, card.summary, card.body);
  earlier.firstElementChild.after(card.place);
  earlier.hidden = false;
  if (retired.push(card) > KEPT) {
    const oldest = retired.shift();
    oldest.request.abort();
    oldest.urls.forEach(URL.revokeObjectURL);
    oldest.place.remove();
  }
}

// Asking

async function* messages(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", chunk; !(chunk = await reader.read()).done; ) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    yield* lines.map(line => JSON.parse(line));
  }
}

async function ask() {
  const fields = new FormData(form), file = recording, typed = words?.value.trim() ?? "";
  const quoted = typed && `“${typed.length > 80 ? `${typed.slice(0, 80)}…` : typed}”`;
  const style = form.elements.to && `to ${form.elements.to.selectedOptions[0].text}, at ${fields.get("strength")}`;
  const card = new Card([file?.name, quoted, typed && style].filter(Boolean).join(", ") || "No input");
  const [stage, bar] = [paragraph("hint", "Waiting for the answer"), element("progress", { ariaLabel: "Progress" })];
  card.show("waiting", stage, bar, element("button", { onclick: () => card.request.abort() }, "Cancel"));
  if (file) fields.set("file", file);
  wordsAreUsed = true;
  try {
    const response = await fetch("answer", { method: "POST", body: fields, signal: card.request.signal });
    if (!response.ok) {
      const refusal = await response.json().catch(() => ({}));
      return card.fail(refusal.error ?? `The server refused the request, with status ${response.status}.`);
    }
    for await (const message of messages(response)) {
      if (message.error) return card.fail(message.error);
      if (message.result) return present(card, message.result, file);
      [stage.textContent, bar.value] = [`${message.stage}: ${percent(message.share)}`, message.share];
    }
    card.fail("The server stopped before it had answered.");
  } catch (error) {
    const unreadable = file && await file.slice(0, 1).arrayBuffer().then(() => false, () => true);
    if (error.name === "AbortError") card.fail("Cancelled.");
    else if (unreadable) card.fail(`${file.name} has been changed or moved. Choose it again.`);
    else card.fail("The server does not answer. Is mmstyle serve still running?");
  }
}

function present(card, result, file) {
  const notes = result.notes.map(note => paragraph("hint", `Note: ${note}`));
  if ("rewrite" in result) {
    const text = element("textarea", { readOnly: true, rows: 3, value: result.rewrite, ariaLabel: "Result" });
    return card.show(result.rewrite, text, ...notes);
  }
  const player = file ? [playerOf(card, file)] : [];
  if (result.rows?.length) return card.show("timeline", ...player, ...timeline(card, result, player[0], file), ...notes);
  if (result.rows || result.answer === null) {
    const why = result.rows || result.note === "no speech" ? "No speech heard" : `No answer: ${result.note}`;
    return card.show(why, paragraph("verdict", why), ...player, ...(result.rows ? notes : []));
  }
  const heard = file && words && result.text ? [paragraph("heard", `Words read: “${result.text}”`)] : [];
  if (heard.length && Card.current === card && !words.value.trim()) words.value = result.text; // to be corrected
  card.show(result.answer, paragraph("verdict", result.answer), ...notes, ...details(result), ...heard, ...player);
}

function playerOf(card, file) {
  const player = element(file.type.startsWith("video/") ? "video" : "audio", { controls: true, src: card.url(file) });
  player.onerror = () => player.replaceWith(paragraph("hint", "This browser cannot play the file."));
  return player;
}

// One clip: its probabilities or scores, beside those without each modality

function details(result) {
  const others = Object.entries(result.without);
  const header = ["with everything", ...others.map(([name]) => `without ${name}`)];
  const cells = (key, write) => [result, ...others.map(([, other]) => other)].map(x => x.answer === null ? "" : write(x[key]));
  const classes = model.labels.filter(name => `p_${name}` in result).sort((a, b) => result[`p_${b}`] - result[`p_${a}`]);
  const rows = classes.slice(0, SHOWN).map(name => {
    const [first, ...rest] = cells(`p_${name}`, percent);
    return [name, [element("meter", { value: result[`p_${name}`], ariaHidden: "true" }), first], ...rest];
  });
  if (others.length) rows.push(["Answer", ...[result, ...others.map(([, x]) => x)].map(x => x.answer ?? "none")]);
  const shown = rows.length ? [table([classes.length ? "Class" : "", ...(others.length ? header : ["Probability"])], rows)] : [];
  return [...(model.scale ? [paragraph("scale", model.scale)] : []), ...shown];
}

// A long recording

function timeline(card, result, player, file) {
  const { rows, seconds } = result;
  const swatch = colour => {
    const square = element("span", { className: "swatch" });
    square.style.background = colour;
    return square;
  };
  const lanes = element("div", { className: "lanes" }), laneOf = new Map();
  const list = table(
    ["Play", ...(rows[0].speaker ? ["Speaker"] : []), "Answer", ...(rows.some(row => row.text) ? ["Words"] : [])],
    rows.map((row, n) => [
      element("button", { onclick: () => play(n), ariaLabel: `Play from ${clock(row.start)}` }, `▶ ${clock(row.start)}`),
      ...(row.speaker ? [row.speaker] : []),
      [...result.colours[n].map(swatch), result.answers[n]],
      ...(row.text ? [element("span", { className: "said" }, row.text)] : []),
    ]),
  );
  list.classList.add("stretches");
  const lines = [...list.querySelectorAll("tbody tr")];
  let playing = null; // the row at whose end the player stops

  function play(n) {
    [player.currentTime, playing] = [rows[n].start, rows[n]];
    list.scrollTop += lines[n].getBoundingClientRect().top - list.getBoundingClientRect().top - list.clientHeight / 3;
    player.play().catch(() => {}); // the player itself says if it cannot
  }

  function follow() {
    const now = player.currentTime;
    if (playing && now >= playing.end) player.pause();
    if (playing && (now >= playing.end || now < playing.start - 0.1)) playing = null;
    if (playing && !player.paused) requestAnimationFrame(follow); // timeupdate comes only four times a second
  }

  player.onplaying = follow;
  player.onseeking = () => {
    if (playing && Math.abs(player.currentTime - playing.start) > 0.1) playing = null;
  };
  player.ontimeupdate = () => {
    const now = player.currentTime + 0.002;
    lanes.style.setProperty("--now", `${Math.min(100, 100 * now / seconds)}%`);
    rows.forEach((row, n) => lines[n].classList.toggle("playing", row.start <= now && now < row.end));
    if (playing && document.hidden) follow();
  };

  rows.forEach((row, n) => {
    if (!laneOf.has(row.speaker)) {
      laneOf.set(row.speaker, element("div", { className: "lane" }));
      lanes.append(element("div", { className: "hint" }, result.summary[laneOf.size - 1]), laneOf.get(row.speaker));
    }
    // The table has the same buttons for the keyboard.
    const bar = element("button", { tabIndex: -1, title: `${clock(row.start)} ${result.answers[n]}`, onclick: () => play(n) });
    const stripes = result.colours[n].map((colour, k, all) => `${colour} ${100 * k / all.length}% ${100 * (k + 1) / all.length}%`);
    bar.style.background = `linear-gradient(${stripes})`;
    [bar.style.left, bar.style.width] = [row.start, row.end - row.start].map(time => `${100 * time / seconds}%`);
    laneOf.get(row.speaker).append(bar);
  });
  lanes.append(element("div", { className: "axis hint" }, ...[0, 1, 2, 3, 4].map(k => element("span", {}, clock(k * seconds / 4)))));

  const legend = result.legend.map(([name, colour]) => element("span", {}, swatch(colour), name));
  const downloads = Object.entries(result.files).map(([ending, content]) => {
    const href = card.url(new Blob([Uint8Array.from(atob(content), letter => letter.charCodeAt(0))]));
    return element("a", { href, download: file.name.replace(/\.[^.]*$/, "") + ending }, ending.slice(1));
  });
  const scale = model.scale ? [paragraph("scale", model.scale)] : [];
  return [lanes, element("p", { className: "links" }, ...legend), ...scale, list, element("p", { className: "links" }, "Download:", ...downloads)];
}

// The input

function choose(file) {
  const large = file && file.size > model.megabytes * 2 ** 20;
  if (words && file && (recording || wordsAreUsed)) words.value = "";
  wordsAreUsed = Boolean(!file && recording);
  recording = large ? null : file;
  document.getElementById("chosen").textContent = recording?.name ?? "Drop audio or video here";
  document.getElementById("remove").hidden = !recording;
  retire();
  if (large) new Card(file.name).fail(`${file.name} is too large: this server takes up to ${model.megabytes} MB.`);
}

async function record(button) {
  if (recorder) return recorder.stop();
  button.disabled = true;
  try {
    // The browser's own clean-up would change the loudness and the timbre, which the model reads.
    const audio = { autoGainControl: false, noiseSuppression: false, echoCancellation: false };
    const [stream, pieces] = [await navigator.mediaDevices.getUserMedia({ audio }), []];
    recorder = new MediaRecorder(stream);
    const began = Date.now();
    recorder.ondataavailable = event => {
      pieces.push(event.data);
      button.textContent = `Stop (${clock((Date.now() - began) / 1000)})`;
    };
    recorder.onstop = () => {
      stream.getTracks().forEach(track => track.stop());
      [recorder, button.textContent] = [null, "Record"];
      choose(new File(pieces, `recording ${++recordings}`, { type: pieces[0].type }));
    };
    recorder.start(500);
    button.textContent = "Stop (0:00)";
    retire();
  } catch (error) {
    const cause = navigator.mediaDevices ? error.message : "a browser allows it only on 127.0.0.1 or over HTTPS";
    new Card("The microphone").fail(`It cannot be used: ${cause}.`);
  }
  button.disabled = false;
}

if (picker) {
  picker.onchange = () => {
    if (picker.files.length) choose(picker.files[0]);
    picker.value = ""; // so that the same file can be chosen again
  };
  document.getElementById("choose").onclick = () => picker.click();
  document.getElementById("remove").onclick = () => choose(null);
  document.getElementById("record").onclick = event => record(event.target);
  document.ondragover = event => {
    if (event.dataTransfer.types.includes("Files")) event.preventDefault();
  };
  document.ondrop = event => {
    const { files } = event.dataTransfer;
    if (files.length) event.preventDefault();
    if (files.length === 1) choose(files[0]);
    if (files.length > 1) new Card(`${files.length} files`).fail("Drop one file at a time.");
  };
}
if (words) {
  words.onkeydown = event => {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
      event.preventDefault();
      form.requestSubmit();
    }
  };
}
form.oninput = event => event.target === picker || retire();
form.onsubmit = event => {
  event.preventDefault();
  if (!recorder) return ask();
  recorder.addEventListener("stop", ask);
  recorder.stop();
};
document.querySelector(".address").textContent = new URL(".", location).href;
