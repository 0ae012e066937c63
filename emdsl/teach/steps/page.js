// Fills the page from its story, and moves through the frames.

const PAUSE = 700; // milliseconds for each frame of a short run
const LONGEST_PLAY = 14000;

const byId = (id) => document.getElementById(id);
const story = JSON.parse(byId("story").textContent);
const last = story.iterations.length - 1;
const minus = (number) => number.replace(/^-/, "−");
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
  const hasTruth = story.estimates.some((line) => line.true);
  const head = add(byId("columns"), "tr");
  for (const title of ["Estimates", "now", ...(hasTruth ? ["true"] : [])]) add(head, "th", { scope: "col" }, title);
  return ["estimates", "heights"].flatMap((part) => story[part].map((line) => tableLine(byId(part), line, hasTruth)));
}

function controls() {
  const slider = byId("slider");
  slider.max = last;
  slider.addEventListener("input", () => goTo(slider.valueAsNumber));
  byId("back").addEventListener("click", () => goTo(frame - 1));
  byId("forward").addEventListener("click", () => goTo(frame + 1));
  byId("play").addEventListener("click", playOrPause);
  return () => {
    const words = `Iteration ${story.iterations[frame]} of ${story.iterations[last]}`;
    slider.value = frame;
    slider.setAttribute("aria-valuetext", words);
    byId("iteration").textContent = words;
    byId("play").textContent = timer ? "Pause" : "Play";
  };
}

function notes() {
  byId("subtitle").textContent = byId("subtitle").title = story.subtitle;
  const warnings = story.warnings.filter((warning) => warning !== story.ending);
  add(byId("notes"), "li", { class: "ending" }, story.ending);
  for (const warning of warnings) add(byId("notes"), "li", { class: "warning" }, `Warning: ${warning}`);
  for (const note of story.notes) add(byId("notes"), "li", {}, note);
}

notes();
const filled = Object.entries(story.panels).filter(([, charts]) => charts.length);
const updates = [controls(), ...table(), ...filled.map(([name, charts]) => panel(name, charts))];

function show(wanted) {
  frame = Math.max(0, Math.min(last, wanted));
  for (const update of updates) update();
}

function goTo(wanted) {
  clearInterval(timer);
  timer = null;
  show(wanted);
}

function playOrPause() {
  if (timer) return goTo(frame);
  const advance = () => (frame + 1 < last ? show(frame + 1) : goTo(last));
  timer = setInterval(advance, Math.min(PAUSE, LONGEST_PLAY / (last + 1)));
  show(frame === last ? 0 : frame);
}

// A presenter's clicker sends PageUp and PageDown.
const KEYS = {
  ArrowLeft: () => goTo(frame - 1),
  ArrowRight: () => goTo(frame + 1),
  PageUp: () => goTo(frame - 1),
  PageDown: () => goTo(frame + 1),
  Home: () => goTo(0),
  End: () => goTo(last),
  " ": playOrPause,
};

document.addEventListener("keydown", (event) => {
  const pressesControl = event.key === " " && event.target.matches("button, select");
  if (!KEYS[event.key] || pressesControl || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  KEYS[event.key]();
});

// A notebook may build the page while it is still hidden, and has no size.
new ResizeObserver(() => show(frame)).observe(document.body);
show(0);
