/* Result tables. The server sorts, filters and pages them, so the browser holds one page of any table. */

import { PREFIX, get, withQuery } from "../api.js";
import { card, cell, empty, errorBox, h, show, withCode } from "../dom.js";

const PAGE_ROWS = 25;
const COMPARISONS = { ">=": ".ge", "<=": ".le", "!=": ".ne", ">": ".gt", "<": ".lt", "=": "" };

export function tableViews(analysis, kind) {
  const view = h("div");
  const open = (chosen) => {
    tabs.forEach((tab, index) => tab.setAttribute("aria-pressed", kind.tables[index] === chosen));
    show(view, tableView(`/analyses/${analysis.id}/tables/${chosen.name}`, chosen));
  };
  const rowCount = ({ name }) => analysis.tables[name]?.rows ?? 0;
  const tabs = kind.tables.map((each) => h("button", { onclick: () => open(each) }, `${each.name} (${rowCount(each).toLocaleString()})`));
  open(kind.tables.find(rowCount) ?? kind.tables[0]);
  return card(null, h("div", { class: "row", role: "group", "aria-label": "Tables" }, tabs), view);
}

function tableView(route, { help, columns }) {
  let [sort, cursors, next, request] = [null, [null], null, new AbortController()];
  const restart = () => ((cursors = [null]), load());
  const isNumber = ({ type }) => ["integer", "real"].includes(type);

  const filters = columns.map((column) =>
    column.type === "boolean"
      ? h("select", { "aria-label": `Filter ${column.name}`, onchange: restart }, ["", "yes", "no"].map((text) => h("option", {}, text)))
      : h("input", { "aria-label": `Filter ${column.name}`, placeholder: isNumber(column) ? "> 0" : "equals", size: 1, onchange: restart }),
  );
  // The column itself is often out of view, far to the right.
  const called = filters[columns.findIndex(({ name, type }) => name === "called" && type === "boolean")];
  const calledOnly = called && h("button", { onclick: () => ((called.value = called.value === "yes" ? "" : "yes"), restart()) }, "Called only");
  const hasPositions = ["chrom", "position"].every((name) => columns.some((column) => column.name === name));
  const region = h("input", { "aria-label": "Region", placeholder: "Region, as chr9:1000-2000", size: 26, onchange: restart, hidden: !hasPositions });
  const query = () => [
    ["region", region.value.trim() || null],
    ...filters.flatMap(({ value }, index) => parseFilter(columns[index].name, value.trim(), isNumber(columns[index]))),
  ];

  const headers = columns.map((column) => {
    const onclick = () => ((sort = sort === column.name ? `-${column.name}` : sort === `-${column.name}` ? null : column.name), restart());
    return h("th", { scope: "col", class: isNumber(column) && "number" }, h("button", { class: "quiet", title: column.help, onclick }, column.name));
  });
  const [body, message, place] = [h("tbody"), h("div"), h("span", { class: "soft", "aria-live": "polite" })];
  const grid = h("table", { class: "rows" }, h("thead", {}, h("tr", {}, headers), h("tr", {}, filters.map((filter) => h("td", {}, filter)))), body);
  const back = h("button", { onclick: () => (cursors.pop(), load()) }, "Previous");
  const forward = h("button", { onclick: () => (cursors.push(next), load()) }, "Next");
  const downloads = ["tsv", "csv", "parquet"].map((format) => h("a", { class: "button", "data-format": format }, format === "parquet" ? "Parquet" : format.toUpperCase()));

  async function load() {
    request.abort();
    request = new AbortController();
    grid.setAttribute("aria-busy", true);
    calledOnly?.setAttribute("aria-pressed", called.value === "yes");
    headers.forEach((header, index) => {
      const direction = { [columns[index].name]: "ascending", [`-${columns[index].name}`]: "descending" }[sort];
      direction ? header.setAttribute("aria-sort", direction) : header.removeAttribute("aria-sort");
    });
    downloads.forEach((link) => (link.href = PREFIX + withQuery(route, [...query(), ["format", link.dataset.format]])));
    let rows = [];
    try {
      ({ rows, next } = await get(route, [...query(), ["sort", sort], ["limit", PAGE_ROWS], ["cursor", cursors.at(-1)]], request.signal));
      show(message, !rows.length && empty(query().some(([, value]) => value) ? "No row matches these filters." : "This table has no rows."));
    } catch (error) {
      if (error.name === "AbortError") return;
      next = null;
      show(message, errorBox(error.message));
    }
    show(body, rows.map((row) => h("tr", {}, columns.map((column) => h("td", { class: isNumber(column) && "number" }, cell(row[column.name]))))));
    const first = (cursors.length - 1) * PAGE_ROWS;
    show(place, rows.length ? `Rows ${first + 1} to ${first + rows.length}` : "");
    [back.disabled, forward.disabled] = [cursors.length === 1, next === null];
    grid.setAttribute("aria-busy", false);
  }

  load();
  return [
    h("div", { class: "toolbar" }, h("span", { class: "soft" }, withCode(help)), calledOnly, region, h("span", { class: "row" }, downloads)),
    h("div", { class: "scroll", tabindex: 0 }, grid),
    message,
    h("div", { class: "toolbar" }, place, back, forward),
  ];
}

/** A number's filter can hold several comparisons, as in "> 10 < 20". */
function parseFilter(name, text, isNumber) {
  if (!text) return [];
  return (isNumber ? text.split(/\s+(?=[<>!])/) : [text]).map((part) => {
    const sign = Object.keys(COMPARISONS).find((each) => part.startsWith(each) && (isNumber || each === "!=")) ?? "";
    return [name + (COMPARISONS[sign] ?? ""), part.slice(sign.length).trim()];
  });
}
