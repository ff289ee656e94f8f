// Text from the dataset only ever reaches the page through textContent.
"use strict";

const COLOURS = ["#2563eb", "#c2410c", "#0f766e", "#9333ea", "#be123c", "#4d7c0f", "#a16207", "#475569"];
const HEADINGS = ["id", "return", "length", "ending", "env", "seed", "part", "labels"];
const TEXT_HEADINGS = ["ending", "part", "labels"];
const PAGE_ROWS = 15;
const data = JSON.parse(document.getElementById("data").textContent);

// Past the fixed colours, each is a golden angle from the one before.
function colour(index) {
  return COLOURS[index] ?? `hsl(${(index * 137.5) % 360} 70% 38%)`;
}

function fromTemplate(id) {
  return document.getElementById(id).content.firstElementChild.cloneNode(true);
}

function append(parent, tag, text = "") {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  return element;
}

function format(value, digits = 6) {
  if (value === undefined) return "–";
  if (typeof value === "string" || Number.isInteger(value)) return String(value);
  return String(Number(value.toPrecision(digits)));
}

// Draws each value as a level that holds until the next stop. Returns what moves the cursor.
function addChart(card, chart, steps, seek) {
  const figure = card.querySelector(".charts").appendChild(fromTemplate("chart"));
  figure.classList.toggle("many", chart.lines.length > 1);
  const svg = figure.querySelector("svg");
  const cursor = figure.querySelector(".cursor");
  const finite = chart.lines.flatMap((line) => line.values).filter(Number.isFinite);
  const low = finite.reduce((a, b) => Math.min(a, b), Infinity);
  const high = finite.reduce((a, b) => Math.max(a, b), -Infinity);
  const x = (stop) => (1000 * steps[Math.min(stop, steps.length - 1)]) / steps.at(-1);
  const y = (value) => (high > low ? 92 - (84 * (value - low)) / (high - low) : value ? 50 : 92);
  figure.querySelector(".title").textContent = chart.title;

  const labels = chart.lines.map((line, index) => {
    const path = svg.insertBefore(document.createElementNS(svg.namespaceURI, "path"), cursor);
    const pieces = line.values.map((value, stop) => {
      if (!Number.isFinite(y(value)) || !Number.isFinite(value)) return "";
      const command = Number.isFinite(line.values[stop - 1]) ? "L" : "M";
      return `${command}${x(stop)} ${y(value)}H${x(stop + 1)}`;
    });
    path.setAttribute("d", pieces.join(""));
    path.setAttribute("stroke", colour(index));
    const label = append(figure.querySelector(".values"), "span");
    label.style.color = colour(index);
    if (line.name) append(label, "i", line.name);
    // Pointing at a name picks its curve out.
    label.addEventListener("pointerenter", () => path.classList.add("picked"));
    label.addEventListener("pointerleave", () => path.classList.remove("picked"));
    return append(label, "b");
  });

  function drag(event) {
    if (!event.buttons) return;
    const box = svg.getBoundingClientRect();
    const at = (1000 * (event.clientX - box.left)) / box.width;
    seek(Math.max(steps.findLastIndex((_, stop) => x(stop) <= at), 0));
  }
  svg.addEventListener("pointerdown", drag);
  svg.addEventListener("pointermove", drag);

  return (stop) => {
    cursor.setAttribute("x1", x(stop));
    cursor.setAttribute("x2", x(stop));
    const digits = labels.length > 1 ? 3 : 6;
    labels.forEach((label, index) => {
      label.textContent = format(chart.lines[index].values[stop], digits);
    });
  };
}

// Returns what shows the frame of a stop.
function addCamera(card, { name, frames }) {
  const figure = card.querySelector(".cameras").appendChild(fromTemplate("camera"));
  const image = figure.querySelector("img");
  figure.querySelector(".title").textContent = name;
  image.addEventListener("load", () => image.classList.toggle("small", image.naturalHeight < 240));
  return (stop) => {
    // A final frame that was not recorded shows as the one before it, dimmed.
    image.src = frames[stop] ?? frames.at(-1);
    image.style.opacity = stop < frames.length ? 1 : 0.3;
    image.title = stop < frames.length ? "" : "The final frame was not recorded";
  };
}

function addScrubber(episode) {
  const { steps, stride } = episode;
  const card = document.getElementById("scrubbers").appendChild(fromTemplate("scrubber"));
  const [slider, button, output] = ["input", "button", "output"].map((x) => card.querySelector(x));
  const last = steps.length - 1;
  const about = [`return ${format(episode.return)}`, `${steps[last]} steps`, episode.ending];
  if (stride > 1) about.push(`1 in ${stride} shown`);
  card.querySelector("h2").textContent = episode.title;
  card.querySelector(".labels").textContent = episode.labels;
  card.querySelector(".about").textContent = about.join(" · ");
  output.style.width = `${5 + String(steps[last]).length}ch`;
  slider.max = last;
  card.classList.toggle("filmed", episode.cameras.length > 0);
  const cursors = [
    ...episode.cameras.map((camera) => addCamera(card, camera)),
    ...episode.charts.map((chart) => addChart(card, chart, steps, seek)),
  ];

  function seek(stop) {
    slider.value = stop;
    output.textContent = `step ${steps[stop]}`;
    cursors.forEach((move) => move(stop));
  }

  let timer = null;
  function toggle() {
    clearInterval(timer);
    if (timer === null && slider.valueAsNumber === last) seek(0);
    timer = timer === null ? setInterval(tick, Math.min((1000 * stride) / episode.fps, 250)) : null;
    button.textContent = timer === null ? "Play" : "Pause";
  }
  function tick() {
    if (slider.valueAsNumber < last) seek(slider.valueAsNumber + 1);
    else toggle();
  }
  button.addEventListener("click", toggle);
  slider.addEventListener("input", () => seek(slider.valueAsNumber));
  seek(0);
}

function addTable(rows) {
  const section = document.getElementById("episodes");
  const [previous, next] = section.querySelectorAll("nav button");
  let first = 0;

  function show(from) {
    first = from;
    const body = section.querySelector("tbody");
    body.replaceChildren();
    for (const row of rows.slice(first, first + PAGE_ROWS)) {
      const line = append(body, "tr");
      row.forEach((value) => append(line, "td", format(value)));
    }
    const stop = Math.min(first + PAGE_ROWS, rows.length);
    document.getElementById("range").textContent = `${first + 1}–${stop} of ${rows.length}`;
    previous.disabled = first === 0;
    next.disabled = stop === rows.length;
  }

  function sort(cell, column) {
    const sign = cell.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    section.querySelectorAll("th").forEach((other) => other.removeAttribute("aria-sort"));
    cell.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const isText = TEXT_HEADINGS.includes(HEADINGS[column]);
    const key = (row) => (isText ? row[column] : row[column] === "" ? NaN : Number(row[column]));
    rows.sort((one, other) => {
      const [a, b] = [key(one), key(other)];
      // What is unknown comes last, in both directions.
      return Number.isNaN(a) - Number.isNaN(b) || sign * ((a > b) - (b > a)) || one[0] - other[0];
    });
    show(0);
  }

  HEADINGS.slice(0, rows[0].length).forEach((heading, column) => {
    const cell = append(section.querySelector("thead tr"), "th");
    append(cell, "button", heading);
    cell.addEventListener("click", () => sort(cell, column));
  });
  previous.addEventListener("click", () => show(first - PAGE_ROWS));
  next.addEventListener("click", () => show(first + PAGE_ROWS));
  sort(section.querySelector("th"), 0);
}

data.scrubbers.forEach(addScrubber);
addTable(data.episodes);
