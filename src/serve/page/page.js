// Whatever comes from the server or the user enters the page as a text node, never as markup.
const $ = (id) => document.getElementById(id);

const VIEWS = { text: "chat", translation: "translator" };
const TYPING_PAUSE_MS = 500;

let kinds = new Map();
let history = [];
let running = null; // aborts the request in progress

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className, dir: "auto" });
  made.append(...children);
  return made;
}

function show(view) {
  for (const main of document.querySelectorAll("main")) main.hidden = main.id !== view;
  $("model").hidden = view === "unlock";
  $("clear").hidden = view !== "chat";
  $(view).querySelector("#key, #message, #source")?.focus();
}

function complain(error) {
  if (error?.name === "AbortError") return;
  $("problem").textContent = error instanceof TypeError ? "The server does not answer." : (error?.message ?? "");
}

// The key lasts as long as the tab.
async function call(path, body, signal) {
  const key = sessionStorage.getItem("key");
  const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
  const response = await fetch(path, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal });
  if (response.ok) return response;
  if (response.status === 401) {
    show("unlock");
    throw new Error(key ? "That is not the server's key." : "");
  }
  const { error } = await response.json().catch(() => ({ error: `The server answered ${response.status}.` }));
  throw new Error(error.message ?? error);
}

async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { value, done } = await reader.read();
    if (done) throw new Error("The connection was lost.");
    const parts = (rest + value).split("\n\n");
    rest = parts.pop();
    for (const part of parts) {
      if (part === "data: [DONE]") return;
      const event = JSON.parse(part.slice("data: ".length));
      if (event.error) throw new Error(event.error.message);
      yield event;
    }
  }
}

function startRequest() {
  running?.abort();
  complain(null);
  running = new AbortController();
  return running;
}

function chatRequest(message) {
  const system = $("system").value.trim();
  return {
    model: $("model").value,
    messages: [...(system ? [{ role: "system", content: system }] : []), ...history, message],
    temperature: $("temperature").value === "" ? undefined : Number($("temperature").value),
    stream: true,
  };
}

// Follows the text, unless the reader has scrolled back.
function keepingEndInView(change) {
  const turns = $("turns");
  const wasAtEnd = turns.scrollHeight - turns.scrollTop - turns.clientHeight < 40;
  change();
  if (wasAtEnd) turns.scrollTop = turns.scrollHeight;
}

async function send(content) {
  const request = startRequest();
  const message = { role: "user", content };
  const [thoughts, text, note] = ["", "text", "note"].map((className) => element("div", className));
  const reasoning = element("details", "reasoning", element("summary", "", "Reasoning"), thoughts);
  const question = element("div", "turn user text", content);
  const answer = element("div", "turn assistant", reasoning, text, note);
  Object.assign(reasoning, { hidden: true, open: true });
  answer.ariaBusy = "true";
  $("turns").append(question, answer);
  answer.scrollIntoView();
  $("send").textContent = "Stop";
  let failed = false;
  // Laying the page out for every token could not keep up with a fast model.
  const received = { thoughts: "", text: "" };
  let frame = null;
  const draw = () => {
    frame = null;
    keepingEndInView(() => {
      if (received.text && !text.hasChildNodes()) reasoning.open = false;
      reasoning.hidden = !received.thoughts;
      thoughts.append(received.thoughts.slice(thoughts.textContent.length));
      if (received.text) text.append(received.text.slice(text.textContent.length));
      answer.normalize();
    });
  };
  try {
    for await (const { choices } of events(await call("v1/chat/completions", chatRequest(message), request.signal))) {
      const { delta, finish_reason: finish } = choices[0];
      received.thoughts += delta.reasoning_content ?? "";
      received.text += delta.content ?? "";
      frame ??= requestAnimationFrame(draw);
      if (finish === "length") note.textContent = "The model's context is full. Start a new chat.";
    }
  } catch (error) {
    failed = true;
    note.textContent = "Stopped.";
    complain(error);
  }
  draw();
  answer.ariaBusy = "false";
  $("send").textContent = "Send";
  if (running === request) running = null;
  if (!answer.isConnected) return;
  if (failed && !received.text) {
    // Nothing was answered, so the message goes back to where it can be changed.
    question.remove();
    answer.remove();
    $("message").value = [content, $("message").value].filter(Boolean).join("\n");
    return;
  }
  history.push(message, { role: "assistant", content: received.text, reasoning_content: received.thoughts || undefined });
}

async function translate() {
  const request = startRequest();
  const body = { model: $("model").value, q: $("source").value, source: $("from").value, target: $("to").value };
  $("translation").ariaBusy = "true";
  try {
    const reply = body.q.trim() ? await (await call("translate", body, request.signal)).json() : { translatedText: "" };
    $("translation").textContent = reply.translatedText;
    if (reply.losses) complain(new Error("Part of the text could not be translated."));
  } catch (error) {
    if (running === request) $("translation").textContent = "";
    complain(error);
  }
  if (running !== request) return;
  running = null;
  $("translation").ariaBusy = "false";
}

function offer(select, languages, chosen) {
  select.replaceChildren(...languages.map(({ code, name }) => new Option(name, code, false, code === chosen)));
  select.disabled = languages.length === 0;
  if (select.disabled) select.append(new Option("The model's own language", ""));
}

async function offerLanguages() {
  const model = $("model").value;
  const ask = async (path) => (await call(`${path}?model=${encodeURIComponent(model)}`)).json();
  const [languages, settings] = await Promise.all([ask("languages"), ask("frontend/settings")]);
  if (model !== $("model").value) return;
  const sources = languages.filter(({ targets }) => targets.length > 0);
  const targets = languages.filter(({ code }) => (sources[0]?.targets ?? [settings.language.target.code]).includes(code));
  if (sources.length > 1) sources.unshift({ code: "auto", name: "Detect the language" });
  offer($("from"), sources, settings.language.source.code);
  offer($("to"), targets, settings.language.target.code);
  await translate();
}

async function chooseModel() {
  running?.abort();
  complain(null);
  const view = VIEWS[kinds.get($("model").value)] ?? "other";
  show(view);
  if (view === "translator") await offerLanguages().catch(complain);
}

async function start() {
  const { data } = await (await call("v1/models")).json();
  kinds = new Map(data.map(({ id, kind }) => [id, kind]));
  const first = data.find(({ kind }) => kind in VIEWS)?.id;
  $("model").replaceChildren(...data.map(({ id }) => new Option(id, id, false, id === first)));
  await chooseModel();
}

$("unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  // A header cannot hold other characters, and neither can the server's key.
  sessionStorage.setItem("key", $("key").value.trim().replace(/[^!-~]/g, "?"));
  $("key").value = "";
  start().catch(complain);
});
$("chat").addEventListener("submit", (event) => {
  event.preventDefault();
  if (running) return running.abort();
  const content = $("message").value;
  if (!content.trim()) return;
  $("message").value = "";
  send(content);
});
$("message").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!running) $("message").form.requestSubmit();
});
$("clear").addEventListener("click", () => {
  running?.abort();
  complain(null);
  history = [];
  $("turns").replaceChildren();
  $("message").focus();
});
let typing;
$("source").addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(() => $("translator").hidden || translate(), TYPING_PAUSE_MS);
});
$("from").addEventListener("change", translate);
$("to").addEventListener("change", translate);
$("model").addEventListener("change", chooseModel);
start().catch(complain);
