// Text only ever reaches the page as text nodes, so nothing from a config or a broker can become markup.

export function el(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag || "div");
  node.classList.add(...classes);
  node.append(...children.flat().filter((child) => child != null && child !== false));
  return node;
}

export function put(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

export function button(text, onclick, spec = "button") {
  return Object.assign(el(spec, text), { type: "button", onclick });
}

// A container that is rebuilt only when what it shows has changed, so that a click is never lost to a redraw.
export function region(spec, build) {
  const node = el(spec);
  let shown;
  node.show = (data) => {
    const key = JSON.stringify(data);
    if (key !== shown) node.replaceChildren(...[build(data)].flat());
    shown = key;
  };
  return node;
}

export function number(value, limits) {
  if (value == null) return "––";
  const size = limits ? Math.max(Math.abs(value), limits[1] - limits[0]) : Math.abs(value);
  if (size >= 1e7 || (size && size < 1e-3)) return value.toExponential(2);
  if ((!limits || size === 1) && Number.isInteger(value)) return String(value);
  const decimals = size >= 1000 ? 0 : size >= 100 ? 1 : size >= 10 ? 2 : size >= 0.1 ? 3 : 5;
  return value.toFixed(decimals).replace(/^-(?=[0.]+$)/, "");
}

export function duration(seconds) {
  if (seconds == null) return "––";
  if (seconds < 90) return `${Math.round(seconds)} s`;
  const minutes = Math.round(seconds / 60);
  return minutes < 90 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

export function clock(moment) {
  return new Date(moment).toLocaleTimeString([], { hourCycle: "h23" });
}

// A value with its unit. Anything but a good one says so in words.
export function reading(name, info) {
  const [digits, unit] = [el("span.digits"), el("span.unit")];
  const node = el("span.reading", digits, unit);
  node.show = ({ values, quality }) => {
    const [value, state] = [values[name], quality[name]];
    put(digits, info.states[value] ?? number(value, info.limits));
    put(unit, state === "good" ? info.unit : state === "substituted" ? `${info.unit} subst.` : state);
    node.dataset.quality = state;
  };
  return node;
}

// Priority has a shape and a number as well as a colour.
export function priorityMark(priority, unacknowledged) {
  const mark = el("span.mark", String(["high", "medium", "low"].indexOf(priority) + 1));
  mark.dataset.priority = mark.title = priority;
  mark.classList.toggle("new", unacknowledged);
  return mark;
}
