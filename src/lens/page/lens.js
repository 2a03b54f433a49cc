
// The text and the tokens reach the page only as text nodes and on canvases.
"use strict";

const find = (selector) => document.querySelector(selector);
const data = JSON.parse(find("#data").textContent);
const count = data.ids.length;
const labels = new Map(data.labels);

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

/** Spells out what would be invisible, or would reorder the text around it. */
function visible(text) {
  const marks = { "\n": "↵", "\t": "⇥" };
  return text.replace(/(?! )[\p{Cc}\p{Cf}\p{Z}]/gu, (c) => marks[c] ?? `\\u{${c.codePointAt(0).toString(16)}}`);
}

const spelled = (id) => visible(labels.get(id)).replaceAll(" ", "·");
const token = (id) => element("span", spelled(id), "token");
const percent = (share) => (share > 0 && share < 0.0005 ? "<0.1%" : `${(100 * share).toFixed(1)}%`);
const counted = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

function shade(node, strength) {
  node.style.background = `rgb(var(--heat) / ${strength.toFixed(3)})`;
  node.classList.toggle("hot", strength > 0.72);
}

function addRow(section, heading, cells) {
  const row = section.insertRow();
  row.append(element("th", heading), ...cells);
  return row;
}

/** Lets clicks and arrow keys choose a cell of a table's body, and returns a function that does the same. */
function makeChoosable(table, onChoose) {
  const rows = table.tBodies[0].rows;
  let place;
  function choose(row, column, scrolls = true) {
    row = clamp(row, 0, rows.length - 1);
    place = [row, clamp(column, 0, rows[row].cells.length - 2)];
    table.querySelector(".chosen")?.classList.remove("chosen");
    const cell = rows[row].cells[place[1] + 1];
    cell.classList.add("chosen");
    if (scrolls) cell.scrollIntoView({ block: "nearest", inline: "nearest" });
    onChoose(...place);
  }
  table.addEventListener("click", (event) => placeOf(event) && choose(...placeOf(event)));
  table.addEventListener("keydown", (event) => {
    const step = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
    if (!step) return;
    event.preventDefault();
    choose(place[0] + step[0], place[1] + step[1]);
  });
  return choose;
}

function placeOf(event) {
  const cell = event.target.closest("td");
  return cell && [cell.parentNode.sectionRowIndex, cell.cellIndex - 1];
}

// The logit lens. A guess is [id, probability, rank].

const byRank = (guess) => (guess ? { text: guess[2], strength: Math.max(0, 1 - Math.log10(guess[2]) / 3) } : {});
const MEASURES = {
  top: {
    legend: "A stronger colour is a higher probability. An underlined token is the one that comes next.",
    of: ({ top, next }) => ({ text: spelled(top[0][0]), strength: top[0][1], isRight: top[0][0] === next?.[0] }),
  },
  next: { legend: "The colour fades from rank 1 to rank 1,000.", of: (cell) => byRank(cell.next) },
  output: { legend: "The colour fades from rank 1 to rank 1,000.", of: (cell) => byRank(cell.output) },
  kl: {
    legend: "KL divergence in nats. A stronger colour is closer to the final prediction.",
    of: ({ kl }) => ({ text: kl.toFixed(kl < 10 ? 2 : 0), strength: Math.exp(-kl / 2) }),
  },
};

function describeCell(row, column) {
  const cell = data.lens[row][column];
  const heading = element("h3", row === 0 ? "The embedding of " : `Layer ${row - 1}, after `);
  heading.append(token(data.ids[column]), element("span", ` at ${column}`, "faint"));
  const table = element("table");
  for (const [title, guesses] of [
    ["Likeliest", cell.top],
    ["The text's next token", cell.next ? [cell.next] : []],
    ["The model's final choice", [cell.output]],
  ]) {
    if (guesses.length) table.insertRow().append(Object.assign(element("th", title), { colSpan: 3 }));
    for (const [id, probability, rank] of guesses) {
      const name = Object.assign(element("td", spelled(id), "token"), { title: `id ${id}` });
      name.style.background = `linear-gradient(to right, rgb(var(--heat) / 0.3) ${100 * probability}%, transparent 0)`;
      table.insertRow().append(element("td", rank, "faint"), name, element("td", percent(probability)));
    }
  }
  find("#cell").replaceChildren(heading, table, element("p", `${cell.kl.toFixed(2)} nats from the final prediction`, "faint"));
}

function showLens() {
  const table = find("#cells");
  const headings = (ids) => ids.map((id) => element("th", id === undefined ? "" : spelled(id)));
  addRow(table.createTHead(), "input", headings(data.ids));
  const body = table.createTBody();
  data.lens.forEach((cells, row) => addRow(body, row === 0 ? "embed" : row - 1, cells.map(() => element("td"))));
  addRow(table.createTFoot(), "next", headings([...data.ids.slice(1), undefined]));

  function fill() {
    const measure = MEASURES[find("#measure").value];
    find("#legend").textContent = measure.legend;
    body.querySelectorAll("td").forEach((node, index) => {
      const { text = "", strength = 0, isRight = false } = measure.of(data.lens[Math.floor(index / count)][index % count]);
      node.textContent = text;
      node.classList.toggle("right", isRight);
      shade(node, strength);
    });
  }
  find("#measure").addEventListener("change", fill);
  fill();

  let kept;
  makeChoosable(table, (...place) => describeCell(...(kept = place)))(data.lens.length - 1, count - 1, false);
  table.addEventListener("mouseover", (event) => describeCell(...(placeOf(event) ?? kept)));
  table.addEventListener("mouseleave", () => describeCell(...kept));
}

// Attention. A weight is stored as 255 times its square root, and a causal head stores only its lower triangle.

const keysOf = (query) => (data.causal ? query + 1 : count);
const rowStart = (query) => (data.causal ? (query * (query + 1)) / 2 : query * count);
const codeAt = (head, query, key) => (key < keysOf(query) ? head.codes[rowStart(query) + key] : 0);
const weightAt = (head, query, key) => (codeAt(head, query, key) / 255) ** 2;
const strengthOf = (code) => (code / 255) ** 1.4;
const style = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();

function readHeads({ layer, heads, weights }) {
  const text = atob(weights);
  const codes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; ++i) codes[i] = text.charCodeAt(i);
  const size = rowStart(count);
  return Array.from({ length: heads }, (_, index) => ({ layer, index, codes: codes.subarray(index * size, (index + 1) * size) }));
}

/** Draws a head on `side` by `side` pixels. One that stands for several weights shows the largest. */
function paint(canvas, head, side) {
  const largest = new Uint8Array(side * side);
  for (let query = 0; query < count; ++query) {
    const row = Math.floor((query * side) / count) * side;
    for (let key = 0, start = rowStart(query), end = keysOf(query); key < end; ++key) {
      const pixel = row + Math.floor((key * side) / count);
      largest[pixel] = Math.max(largest[pixel], head.codes[start + key]);
    }
  }
  const image = new ImageData(side, side);
  const colour = style("--dots").split(" ").map(Number);
  largest.forEach((code, pixel) => {
    image.data.set(colour, 4 * pixel);
    image.data[4 * pixel + 3] = 255 * strengthOf(code);
  });
  canvas.width = canvas.height = side;
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

const earlierCopies = (query) => data.ids.slice(0, query).flatMap((id, key) => (id === data.ids[query] ? [key] : []));
/** The keys that each kind of head would read for a query. */
const HABITS = {
  previous: (query) => (query > 0 ? [query - 1] : []),
  own: (query) => (query > 0 ? [query] : []),
  first: (query) => (query > 0 ? [0] : []),
  duplicate: earlierCopies,
  induction: (query) => earlierCopies(query).map((key) => key + 1),
};

/** The map of one head, and the text as one query sees it. */
class HeadView {
  static SIDE = 560;

  constructor() {
    this.map = find("#map");
    this.margin = count <= 48 ? 84 : 1;
    this.step = (HeadView.SIDE - this.margin) / count;
    this.kept = count - 1;
    this.tokens = data.pieces.map((piece) => element("span", visible(piece)));
    find("#text").append(...this.tokens);
    this.tokens.forEach((node, query) => {
      node.addEventListener("mouseenter", () => this.point(query));
      node.addEventListener("click", () => (this.kept = query));
    });
    this.map.addEventListener("mousemove", (event) => this.point(...this.placeOnMap(event)));
    this.map.addEventListener("click", (event) => (this.kept = this.placeOnMap(event)[0]));
    for (const node of [this.map, find("#text")]) node.addEventListener("mouseleave", () => this.point(this.kept));
  }

  placeOnMap({ offsetX, offsetY }) {
    const scale = HeadView.SIDE / this.map.clientWidth;
    return [offsetY, offsetX].map((offset) => clamp(Math.floor((offset * scale - this.margin) / this.step), 0, count - 1));
  }

  show(head) {
    this.head = head;
    this.picture = paint(element("canvas"), head, count);
    find("#head h3").textContent = `Layer ${head.layer}, head ${head.index}`;
    this.point(this.kept);
  }

  /** Without a key, it names the one that the query reads most. */
  point(query, key) {
    const codes = data.ids.map((_, each) => codeAt(this.head, query, each));
    key ??= codes.indexOf(Math.max(...codes));
    this.tokens.forEach((node, each) => {
      shade(node, strengthOf(codes[each]));
      node.classList.toggle("chosen", each === query);
    });
    const weight = weightAt(this.head, query, key);
    const share = ` at ${query} gives ${(100 * weight).toFixed(weight < 0.1 ? 1 : 0)}% to `;
    find("#reading").replaceChildren(token(data.ids[query]), share, token(data.ids[key]), ` at ${key}`);
    this.draw(query, key);
  }

  draw(query, key) {
    const { map, margin, step } = this;
    const [pen, side] = [map.getContext("2d"), count * step];
    map.width = map.height = 2 * HeadView.SIDE;
    pen.scale(2, 2);
    pen.imageSmoothingEnabled = false;
    pen.drawImage(this.picture, margin, margin, side, side);
    pen.strokeStyle = style("--line");
    pen.strokeRect(margin, margin, side, side);
    pen.strokeStyle = style("--accent");
    pen.strokeRect(margin, margin + query * step, side, step);
    if (count > 48) return;
    pen.font = `${Math.min(13, step)}px ui-monospace, monospace`;
    pen.textBaseline = "middle";
    for (const isColumn of [false, true]) {
      if (isColumn) pen.rotate(-Math.PI / 2);
      pen.textAlign = isColumn ? "left" : "right";
      data.ids.forEach((id, each) => {
        pen.fillStyle = style(each === (isColumn ? key : query) ? "--accent" : "--ink");
        pen.fillText(spelled(id), (isColumn ? -1 : 1) * (margin - 5), margin + (each + 0.5) * step, margin - 6);
      });
    }
  }
}

function showAttention() {
  const layers = data.attention.map(readHeads);
  const table = find("#heads");
  const widest = layers.reduce((a, b) => (b.length > a.length ? b : a));
  addRow(table.createTHead(), "layer", widest.map(({ index }) => element("th", index)));
  const body = table.createTBody();
  layers.forEach((heads, row) => {
    const cells = heads.map((head) => {
      Object.assign(head, { row, canvas: element("canvas"), badge: element("span") });
      const cell = Object.assign(element("td"), { title: `Layer ${head.layer}, head ${head.index}` });
      cell.append(head.canvas, head.badge);
      return cell;
    });
    addRow(body, heads[0].layer, cells);
  });

  const view = new HeadView();
  const choose = makeChoosable(table, (row, column) => view.show(layers[row][column]));
  choose(0, 0, false);
  function paintAll() {
    for (const head of layers.flat()) paint(head.canvas, head, Math.min(count, 42));
    view.show(view.head);
  }
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", paintAll);
  paintAll();

  find("#habit").addEventListener("change", ({ target }) => {
    const habit = HABITS[target.value] ?? (() => []);
    const cases = data.ids.map((_, query) => [query, habit(query)]).filter(([, keys]) => keys.length);
    for (const head of layers.flat()) {
      const weights = cases.flatMap(([query, keys]) => keys.map((key) => weightAt(head, query, key)));
      head.score = cases.length ? weights.reduce((a, b) => a + b) / cases.length : 0;
      head.badge.textContent = head.score >= 0.1 ? `${Math.round(100 * head.score)}%` : "";
      head.canvas.style.opacity = cases.length ? Math.min(1, 0.4 + 2 * head.score) : 1;
    }
    const leaders = cases.length ? layers.flat().sort((a, b) => b.score - a.score).slice(0, 5) : [];
    const buttons = leaders.map((head) => {
      const button = element("button", `${head.layer}.${head.index}: ${Math.round(100 * head.score)}%`);
      button.addEventListener("click", () => choose(head.row, head.index));
      return button;
    });
    if (target.value && !cases.length) buttons.push(element("span", "The text has no such token.", "faint"));
    find("#leaders").replaceChildren(...buttons);
    if (leaders.length) choose(leaders[0].row, leaders[0].index);
  });
}

document.title = `Lens: ${data.title}`;
find("h1").textContent = data.title;
find("#facts").textContent = `${counted(count, "token")}, ${counted(data.layers, "layer")}, ${data.weights} weights`;
find("#lens").hidden = !data.lens.length;
find("#attention").hidden = !data.attention.length;
if (data.lens.length) showLens();
if (data.attention.length) showAttention();
find("main").hidden = false;
// The last token's prediction is chosen, and is what a prompt is usually written for.
find("#cells").parentNode.scrollTo(find("#cells").offsetWidth, find("#cells").offsetHeight);
