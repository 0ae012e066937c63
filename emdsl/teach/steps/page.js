// Fills the page from its story, and moves through the frames.

const PAUSE = 700; // milliseconds for each frame of a short run
const LONGEST_PLAY = 24000;
const HEADINGS = {
  start: "EM starts from the estimates below",
  E: "E-step: the parameters stay fixed",
  M: "M-step: the parameters move",
};

const byId = (id) => document.getElementById(id);
const story = JSON.parse(byId("story").textContent);
const minus = (number) => number.replaceAll("-", "−");
const lastFrame = () => run.steps.length - 1;
let run = null; // from the start that is chosen
let updates = [];
let frame = 0;
let timer = null;

// Each of these builds its part of the page, and returns what brings that up to date.

function panel(name, charts) {
  const figure = add(byId("panels"), "figure", { id: name });
  const top = add(figure, "div", { class: "top" });
  const choice = charts.length > 1 ? add(top, "select", { "aria-label": "Which chart" }) : null;
  if (choice) for (const chart of charts) add(choice, "option", {}, chart.title);
  else add(top, "h2", {}, charts[0].title);
  const legend = add(top, "div", { class: "legend" });
  const box = add(figure, "div", { class: "plot" });
  const caption = add(figure, "figcaption");

  function update() {
    const chart = charts[choice?.selectedIndex ?? 0];
    caption.textContent = chart.caption;
    drawLegend(legend, chart);
    drawChart(box, chart, frame);
  }
  choice?.addEventListener("change", update);
  return update;
}

// Text of the user's that is inside a formula was escaped when the formula was typeset.
function formula({ formula, names }, numbers = {}) {
  const line = add(byId("formulas"), "div");
  line.innerHTML = formula;
  if (!Object.keys(numbers).length) return;
  const grid = add(add(line, "div", { class: "wide" }), "table", { class: "numbers" });
  const head = add(grid, "tr");
  add(head, "td");
  for (const name of names) add(head, "th", { scope: "col" }).innerHTML = name;
  for (const [when, values] of Object.entries(numbers)) {
    const row = add(grid, "tr", { class: when });
    add(row, "th", { scope: "row" }, when);
    for (const value of values) add(row, "td", {}, minus(value));
  }
}

function formulas() {
  return () => {
    const [kind, old] = run.steps[frame];
    byId("kind").textContent = HEADINGS[kind];
    document.body.classList.toggle("unassigned", kind === "start" && story.formulas.E.length > 0);
    byId("formulas").replaceChildren();
    const lines = story.formulas[kind] ?? [...story.formulas.E, ...story.formulas.M];
    lines.forEach((line, at) => formula(line, run.numbers[old]?.[kind]?.[at]));
  };
}

function tableLine(part, line, hasTruth) {
  const row = add(part, "tr");
  const name = add(row, "th", { scope: "row" });
  add(name, "span", { class: "swatch" }).style.background = line.colour;
  name.append(line.name);
  const value = add(row, "td");
  if (hasTruth) add(row, "td", {}, minus(line.true));
  return () => (value.textContent = minus(line.values[frame]));
}

function table() {
  const hasTruth = run.estimates.some((line) => line.true);
  const head = add(byId("columns"), "tr");
  for (const title of ["Estimates", "now", ...(hasTruth ? ["true"] : [])]) add(head, "th", { scope: "col" }, title);
  return ["estimates", "heights"].flatMap((part) => run[part].map((line) => tableLine(byId(part), line, hasTruth)));
}

function controls() {
  byId("slider").max = lastFrame();
  return () => {
    const [kind, old] = run.steps[frame];
    const words = kind === "start" ? "The start" : `${kind}-step ${old + 1} of ${run.steps.at(-1)[2]}`;
    byId("slider").value = frame;
    byId("slider").setAttribute("aria-valuetext", words);
    byId("iteration").textContent = words;
    byId("play").textContent = timer ? "Pause" : "Play";
  };
}

function notes() {
  const warnings = story.warnings.filter((warning) => warning !== story.runs[0].ending);
  for (const warning of warnings) add(byId("notes"), "li", { class: "warning" }, `Warning: ${warning}`);
  add(byId("notes"), "li", { class: "ending" }, run.ending);
  for (const note of [story.note, ...run.notes].filter(Boolean)) add(byId("notes"), "li", {}, note);
}

function choose(start) {
  run = story.runs[start];
  byId("start").selectedIndex = start;
  for (const id of ["panels", "columns", "estimates", "heights", "notes"]) byId(id).replaceChildren();
  notes();
  const filled = Object.entries(run.panels).filter(([, charts]) => charts.length);
  updates = [controls(), formulas(), ...table(), ...filled.map(([name, charts]) => panel(name, charts))];
  goTo(0);
}

function show(wanted) {
  frame = Math.max(0, Math.min(lastFrame(), wanted));
  for (const update of updates) update();
}

function goTo(wanted) {
  clearInterval(timer);
  timer = null;
  show(wanted);
}

function playOrPause() {
  if (timer) return goTo(frame);
  const advance = () => (frame + 1 < lastFrame() ? show(frame + 1) : goTo(lastFrame()));
  timer = setInterval(advance, Math.min(PAUSE, LONGEST_PLAY / run.steps.length));
  show(frame === lastFrame() ? 0 : frame);
}

// A presenter's clicker sends PageUp and PageDown.
const KEYS = {
  ArrowLeft: () => goTo(frame - 1),
  ArrowRight: () => goTo(frame + 1),
  PageUp: () => goTo(frame - 1),
  PageDown: () => goTo(frame + 1),
  Home: () => goTo(0),
  End: () => goTo(lastFrame()),
  " ": playOrPause,
};

story.runs.forEach(({ label }, start) => {
  add(byId("start"), "option", {}, label);
  KEYS[start + 1] = () => choose(start);
});
byId("start").hidden = story.runs.length === 1;
byId("subtitle").textContent = byId("subtitle").title = story.subtitle;
byId("start").addEventListener("change", () => choose(byId("start").selectedIndex));
byId("slider").addEventListener("input", () => goTo(byId("slider").valueAsNumber));
byId("back").addEventListener("click", () => goTo(frame - 1));
byId("forward").addEventListener("click", () => goTo(frame + 1));
byId("play").addEventListener("click", playOrPause);

document.addEventListener("keydown", (event) => {
  const pressesControl = event.key === " " && event.target.matches("button, select");
  if (!KEYS[event.key] || pressesControl || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  KEYS[event.key]();
});

// A notebook may build the page while it is still hidden, and has no size.
new ResizeObserver(() => show(frame)).observe(document.body);
choose(0);
