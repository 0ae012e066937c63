// Draws a chart of frames.py as SVG. Text only ever goes in as text.
"use strict";

const SVG = "http://www.w3.org/2000/svg";
const FAR = 1e5; // pixels. Browsers misdraw a path that goes much further

function add(parent, tag, attributes = {}, text = "") {
  const isSvg = tag === "svg" || parent.namespaceURI === SVG;
  const element = isSvg ? document.createElementNS(SVG, tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

const rem = () => parseFloat(getComputedStyle(document.documentElement).fontSize);

const ruler = document.createElement("canvas").getContext("2d");
function widthOf(text) {
  ruler.font = `${0.85 * rem()}px ${getComputedStyle(document.body).fontFamily}`;
  return ruler.measureText(text).width;
}

// Returns the text, with its end cut off if it would be wider than this.
function within(width, text) {
  if (widthOf(text) <= width) return text;
  const letters = [...text];
  while (letters.length && widthOf(`${letters.join("")}…`) > width) letters.pop();
  return letters.length ? `${letters.join("")}…` : "";
}

function scale([low, high], from, to) {
  return (value) => Math.max(-FAR, Math.min(FAR, from + ((value - low) / (high - low)) * (to - from)));
}

// Returns about so many round numbers, each with its label.
function roundTicks([low, high], count) {
  const rough = (high - low) / Math.max(count, 2.5);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((digit) => digit * power * 1.3 >= rough);
  const ticks = [];
  for (let at = Math.ceil(low / step); at * step <= high && ticks.length < 20; at++) {
    const value = Number((at * step).toPrecision(14));
    const isExtreme = value !== 0 && (Math.abs(value) >= 1e7 || Math.abs(value) < 1e-4);
    ticks.push([value, (isExtreme ? value.toExponential() : String(value)).replaceAll("-", "−")]);
  }
  return ticks;
}

const spanAt = (axis, frame) => axis.spans[frame] ?? axis.spans[0];

// Returns the points of a shape on the screen. A gap is null.
function pointsOf({ x = [], y = [] }, view) {
  return x.map((across, at) => (across === null || y[at] === null ? null : [view.x(across), view.y(y[at])]));
}

function outline(points, ending = "") {
  const piece = (point, at) => {
    if (!point) return points[at - 1] ? ending : "";
    return (points[at - 1] ? "L" : "M") + point.map((pixel) => pixel.toFixed(1)).join(" ");
  };
  return points.map(piece).join("");
}

const PAINTERS = {
  line(group, shape, view) {
    const points = pointsOf(shape, view);
    if (group.classList.contains("cased")) add(group, "path", { d: outline(points), class: "casing" });
    add(group, "path", { d: outline(points) });
    if (!group.classList.contains("marked")) return;
    const r = view.rem * (points.length > 45 ? 0.13 : 0.21);
    for (const [cx, cy] of points.filter(Boolean)) add(group, "circle", { cx, cy, r });
  },
  dots(group, shape, view) {
    const radius = view.rem * (group.classList.contains("current") ? 0.45 : 0.2);
    const colours = shape.colours?.match(/#\w{6}/g);
    pointsOf(shape, view).forEach((point, at) => {
      if (!point) return;
      const fill = colours?.[at] ?? "currentColor";
      add(group, "circle", { cx: point[0], cy: point[1], r: radius * (shape.size?.[at] ?? 1), fill });
    });
  },
  bars(group, { x, y, base, size }, view) {
    x.forEach((centre, at) => {
      const [left, right] = [view.x(centre - size[at] / 2), view.x(centre + size[at] / 2)];
      const height = view.y(base[at]) - view.y(y[at]);
      if (height > 0) add(group, "rect", { x: left, y: view.y(y[at]), width: right - left, height });
    });
  },
  area(group, shape, view) {
    add(group, "path", { d: outline(pointsOf(shape, view), "Z") });
  },
  cross(group, shape, view) {
    const arm = 0.45 * view.rem;
    for (const [x, y] of pointsOf(shape, view).filter(Boolean)) {
      const d = `M${x - arm} ${y - arm}L${x + arm} ${y + arm}M${x - arm} ${y + arm}L${x + arm} ${y - arm}`;
      add(group, "path", { d, class: "casing" });
      add(group, "path", { d });
    }
  },
  rule(group, { x = [], y = [] }, view) {
    for (const across of x) add(group, "path", { d: `M${view.x(across)} ${view.top}V${view.bottom}` });
    for (const up of y) add(group, "path", { d: `M${view.left} ${view.y(up)}H${view.right}` });
  },
  text(group, shape, view) {
    pointsOf(shape, view).forEach(([x, y], at) => {
      const side = x > view.right - 6 * view.rem ? -1 : 1;
      const place = { x: x + 0.6 * side * view.rem, y: Math.min(y + 1.3 * view.rem, view.bottom - 0.3 * view.rem) };
      add(group, "text", { ...place, "text-anchor": side < 0 ? "end" : "start" }, shape.text[at]);
    });
  },
  heading(group, { x, size, text }, view) {
    x.forEach((centre, at) => {
      const place = { x: view.x(centre), y: view.top + 0.85 * view.rem, "text-anchor": "middle" };
      add(group, "text", place, within(view.x(size[at]) - view.x(0), text[at]));
    });
  },
};

function groupFor(parent, layer) {
  return add(parent, "g", { class: `${layer.kind} ${layer.style}`, color: layer.colour });
}

// Returns where the plot lies within a box of this size, and its ticks. The margins are the same in every frame.
function layOut(chart, frame, width, height) {
  const unit = rem();
  const ticksUp = (span) => (chart.y.ticks.length ? chart.y.ticks : roundTicks(span, height / (3.4 * unit)));
  const labels = chart.y.spans.flatMap(ticksUp).map(([, label]) => label);
  const left = 1.9 * unit + Math.max(unit, ...labels.map(widthOf));
  const right = width - 0.6 * unit;

  const across = spanAt(chart.x, frame);
  const longest = (ticks) => Math.max(0, ...ticks.map(([, label]) => widthOf(label)));
  let xTicks = chart.x.ticks;
  if (!xTicks.length) {
    const room = Math.max(4.5 * unit, 1.8 * longest(roundTicks(across, 6)));
    xTicks = roundTicks(across, (right - left) / room);
  }
  const isSlanted = (longest(xTicks) + 0.3 * unit) * xTicks.length > right - left;
  if (isSlanted) {
    const every = Math.ceil((xTicks.length * 1.25 * unit) / (right - left));
    xTicks = xTicks.filter((_, at) => at % every === 0).map(([x, label]) => [x, within(0.38 * height, label)]);
  }
  const tickRoom = isSlanted ? 0.66 * longest(xTicks) + 1.2 * unit : 1.4 * unit;
  const [top, bottom] = [0.4 * unit, height - tickRoom - (chart.x.label ? 1.3 : 0.1) * unit];
  const up = spanAt(chart.y, frame);
  const [x, y] = [scale(across, left, right), scale(up, bottom, top)];
  return { left, right, top, bottom, height, x, y, xTicks, yTicks: ticksUp(up), isSlanted, rem: unit };
}

function drawAxes(svg, chart, view) {
  const { left, right, top, bottom, rem: unit } = view;
  for (const [value, label] of view.yTicks) {
    const y = view.y(value);
    add(svg, "path", { d: `M${left} ${y}H${right}`, class: "grid" });
    add(svg, "text", { x: left - 0.4 * unit, y: y + 0.3 * unit, "text-anchor": "end" }, label);
  }
  for (const [value, label] of view.xTicks) {
    const [x, y] = [view.x(value), bottom + (view.isSlanted ? 0.9 : 1.15) * unit];
    add(svg, "path", { d: `M${x} ${bottom}v${0.25 * unit}`, class: "frame" });
    const slant = view.isSlanted ? { "text-anchor": "end", transform: `rotate(-40 ${x} ${y})` } : {};
    add(svg, "text", { x, y, "text-anchor": "middle", ...slant }, label);
  }
  add(svg, "path", { d: `M${left} ${top}V${bottom}H${right}`, class: "frame" });
  const centred = { class: "label", "text-anchor": "middle" };
  add(svg, "text", { ...centred, x: (left + right) / 2, y: view.height - 0.35 * unit }, chart.x.label);
  const transform = `translate(${0.85 * unit} ${view.height / 2 - unit / 2}) rotate(-90)`;
  add(svg, "text", { ...centred, transform }, within(0.9 * view.height, chart.y.label));
}

function drawChart(box, chart, frame) {
  box.replaceChildren();
  const view = layOut(chart, frame, box.clientWidth, box.clientHeight);
  const [width, height] = [view.right - view.left, view.bottom - view.top];
  if (width <= 0 || height <= 0) return;
  const svg = add(box, "svg", { role: "img", "aria-label": chart.title });
  drawAxes(svg, chart, view);
  // An inner svg clips what it holds.
  const viewBox = [view.left, view.top, width, height].join(" ");
  const plot = add(svg, "svg", { x: view.left, y: view.top, width, height, viewBox });
  for (const layer of chart.layers) {
    PAINTERS[layer.kind](groupFor(plot, layer), Object.assign({}, ...layer.frames.slice(0, frame + 1)), view);
  }
}

function drawLegend(box, chart) {
  box.replaceChildren();
  const labelled = new Map(chart.layers.filter((layer) => layer.label).map((layer) => [layer.label, layer]));
  const unit = rem();
  const view = { x: (x) => x * unit, y: (y) => y * unit, rem: unit };
  for (const layer of labelled.values()) {
    const key = add(box, "span");
    const isPoint = layer.kind === "dots" || layer.kind === "cross";
    const shape = isPoint ? { x: [0.8], y: [0.4], size: [1.8] } : { x: [0.1, 1.15], y: [0.4, 0.4] };
    const group = groupFor(add(key, "svg", { "aria-hidden": true }), layer);
    PAINTERS[isPoint ? layer.kind : "line"](group, shape, layer.kind === "cross" ? { ...view, rem: 0.7 * unit } : view);
    key.append(layer.label);
  }
}
