/* Small parts that every page is built from. Text only ever becomes a text node, never markup. */

export function h(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return show(element, ...children);
}

export function show(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

export const words = (name) => name.replaceAll("_", " ");
export const when = (time) => (time ? new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" }) : "");
export const status = (name) => h("span", { class: `status ${name}` }, name);
export const card = (title, ...content) => h("section", { class: "card" }, title && h("h2", {}, title), content);
export const folded = (title, ...content) => h("details", { class: "card" }, h("summary", {}, title), content);
export const empty = (...content) => h("p", { class: "empty" }, content);
export const errorBox = (text) => h("p", { class: "error", role: "alert" }, text);

/** A declaration's help puts names between backticks. */
export const withCode = (text) => text.split("`").map((part, index) => (index % 2 ? h("code", {}, part) : part));

export function bytes(count) {
  const power = Math.min(Math.floor(Math.log10(Math.max(count, 1)) / 3), 4);
  return `${Number((count / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

export function cell(value) {
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (typeof value !== "number" || Number.isInteger(value)) return String(value ?? "");
  return Math.abs(value) < 1e-3 ? value.toExponential(2) : String(Number(value.toPrecision(4)));
}

export function heading(title, subtitle, ...actions) {
  document.title = `${title} · epipore`;
  return h("div", { class: "heading" }, h("div", {}, h("h1", { tabindex: -1 }, title), subtitle && h("p", {}, subtitle)), actions);
}

/** `columns` maps each header to a function of the item. The header "" holds actions. */
export function table(items, columns) {
  const entries = Object.entries(columns);
  const header = entries.map(([name]) => h("th", { scope: "col", "aria-label": name ? null : "Actions" }, name));
  const row = (item) => h("tr", {}, entries.map(([name, of]) => h("td", { class: name ? null : "actions" }, of(item))));
  return h("div", { class: "scroll" }, h("table", {}, h("thead", {}, h("tr", {}, header)), h("tbody", {}, items.map(row))));
}

export function facts(value) {
  if (Array.isArray(value)) return value.some((item) => typeof item === "object") ? value.map(facts) : value.map(cell).join(", ");
  if (value === null || typeof value !== "object") return cell(value);
  return h("dl", {}, Object.entries(value).map(([key, item]) => [h("dt", {}, words(key)), h("dd", {}, facts(item))]));
}

let fieldCount = 0;

export function field(label, control, help) {
  control.id = `field-${++fieldCount}`;
  if (help) control.setAttribute("aria-describedby", `${control.id}-help`);
  const note = help && h("small", { id: `${control.id}-help` }, withCode(help));
  return h("div", { class: "field" }, h("label", { for: control.id }, label), control, note);
}

export function select(name, options, chosen) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  return h("select", { name }, pairs.map(([value, label]) => h("option", { value, selected: value === chosen }, label)));
}

/** A form that shows why it was refused, and keeps what was typed. */
export function form(content, label, submit, attributes = { class: "row" }) {
  const [problem, button] = [errorBox(), h("button", { class: "primary" }, label)];
  async function onsubmit(event) {
    event.preventDefault();
    button.disabled = true;
    try {
      show(problem);
      await submit(Object.fromEntries(new FormData(event.target)));
    } catch (error) {
      show(problem, error.message).scrollIntoView({ block: "nearest" });
    }
    button.disabled = false;
  }
  return h("form", { onsubmit }, h("div", attributes, content, button), problem);
}

export function dialog(title, ...content) {
  const close = h("div", { class: "toolbar" }, h("span"), h("button", { onclick: () => box.close() }, "Close"));
  const box = h("dialog", { onclose: () => box.remove(), "aria-label": title }, h("h2", {}, title), content, close);
  document.body.append(box);
  box.showModal();
}

/** A button for one request. With a `question`, it asks first. */
export function action(label, act, { question, style = "quiet" } = {}) {
  async function onclick() {
    if (question && !confirm(question)) return;
    await act().catch((error) => dialog("That did not work", errorBox(error.message)));
  }
  return h("button", { type: "button", class: style, onclick }, label);
}
