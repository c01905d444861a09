// A trend. Rows are [seconds, value, value, ...], and a missing value or a missing row breaks the line.

import { clock, el, reading } from "./dom.js";

const INKS = ["#1d2a36", "#2f6690", "#5c7a5a", "#7a5c86", "#8a7556", "#3f8585", "#666", "#8d6670"];
const STYLES = {
  value: { width: 1.7, dash: [] },
  raw: { width: 1, dash: [], ink: "#a3abb2" },
  setpoint: { width: 1.3, dash: [6, 4], ink: "#555e66" },
  prediction: { width: 1.5, dash: [2, 3], ink: "#2f6690" },
};
const MARGIN = { left: 48, right: 10, top: 8, bottom: 20 };

export function chart(spec, layout) {
  let count = 0;
  const pens = spec.pens.map(({ signal, role, label }) => ({
    ...STYLES[role],
    ink: STYLES[role].ink ?? INKS[count++],
    signal,
    label,
    role,
    column: layout.trended.indexOf(signal) + 1,
    readout: reading(signal, layout.signals[signal]),
  }));
  const units = [...new Set(pens.map(({ signal }) => layout.signals[signal].unit).filter(Boolean))];
  const canvas = el("canvas");
  const node = el("section.chart", el("h2", spec.title, el("span.unit", units.join(", "))), canvas,
    el(".legend", pens.map((pen) => legend(pen, pen.label))));
  node.show = (view, rows, span) => {
    pens.forEach((pen) => pen.readout.show(view));
    draw(canvas, pens, rows, span, spec.range);
  };
  return node;
}

function legend(pen, label) {
  const swatch = el("i");
  swatch.style.borderTop = `2px ${{ setpoint: "dashed", prediction: "dotted" }[pen.role] ?? "solid"} ${pen.ink}`;
  return el("span", swatch, label, pen.readout);
}

function extent(pens, rows) {
  let [low, high] = [Infinity, -Infinity];
  for (const row of rows) {
    for (const { column } of pens) {
      if (row[column] != null) [low, high] = [Math.min(low, row[column]), Math.max(high, row[column])];
    }
  }
  if (low > high) return [0, 1];
  const pad = Math.max((high - low) * 0.08, Math.abs(high) * 0.002) || 1;
  return [low - pad, high + pad];
}

function ticks(low, high, step) {
  const first = Math.ceil(low / step - 1e-9);
  const count = Math.min(Math.floor(high / step + 1e-9) - first + 1, 20);
  return Array.from({ length: count }, (_, place) => (first + place) * step);
}

function draw(canvas, pens, rows, span, fixed) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  const paint = canvas.getContext("2d");
  paint.scale(devicePixelRatio, devicePixelRatio);
  const [low, high] = fixed ?? extent(pens, rows);
  const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
  const x = (seconds) => MARGIN.left + ((seconds - span.from) / (span.to - span.from)) * (right - MARGIN.left);
  // A value outside a fixed axis runs along its edge, as a recorder's pen would.
  const y = (value) => bottom - Math.min(Math.max((value - low) / (high - low), 0), 1) * (bottom - MARGIN.top);

  Object.assign(paint, { font: "11px system-ui, sans-serif", textAlign: "right", textBaseline: "middle" });
  const power = 10 ** Math.floor(Math.log10((high - low) / 5));
  const step = power * [1, 2, 5, 10].find((factor) => (high - low) / (power * factor) <= 6);
  for (const value of ticks(low, high, step)) {
    rule(paint, [MARGIN.left, y(value), right - MARGIN.left, 1], String(+value.toPrecision(6)), MARGIN.left - 6, y(value));
  }
  paint.textAlign = "center";
  const interval = [15, 120, 600, 900, 7200].find((seconds) => (span.to - span.from) / seconds <= 5);
  for (const seconds of ticks(span.from, span.to, interval)) {
    const label = x(seconds) > width - 26 ? "" : clock(seconds * 1000).slice(0, interval < 60 ? 8 : 5);
    rule(paint, [x(seconds), MARGIN.top, 1, bottom - MARGIN.top], label, x(seconds), bottom + 12);
  }
  for (const pen of [...pens].reverse()) trace(paint, pen, rows, span.longestStep, x, y);
}

function rule(paint, box, label, left, top) {
  paint.fillStyle = "#dcdfe2";
  paint.fillRect(...box.map(Math.round));
  paint.fillStyle = "#5a636b";
  paint.fillText(label, left, top);
}

function trace(paint, pen, rows, longestStep, x, y) {
  Object.assign(paint, { strokeStyle: pen.ink, lineWidth: pen.width, lineJoin: "round" });
  paint.setLineDash(pen.dash);
  paint.beginPath();
  let last = -Infinity;
  for (const row of rows) {
    const [seconds, value] = [row[0], row[pen.column]];
    if (value == null) {
      last = -Infinity;
      continue;
    }
    if (seconds - last > longestStep) paint.moveTo(x(seconds) - 1, y(value));
    paint.lineTo(x(seconds), y(value));
    last = seconds;
  }
  paint.stroke();
}
