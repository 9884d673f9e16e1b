import { PREFIX, change, get, offer, pause } from "../api.js";
import { action, bytes, card, empty, errorBox, facts, folded, h, heading, show, status, table, when } from "../dom.js";
import { linkButton, shareButton } from "./files.js";
import { pagedList } from "./lists.js";
import { locusView } from "./locus.js";
import { tableViews } from "./rows.js";
import { analysisName } from "./submit.js";

const hasEnded = (analysis) => !["queued", "running"].includes(analysis.status);
const stage = ({ status, progress }) => (status === "running" ? `${progress.stage ?? ""} ${Math.round(100 * progress.fraction)}%` : "");

/** A server that is away for a moment only delays the next look. */
async function repeat(seconds, signal, look) {
  for (await pause(seconds); !signal.aborted; await pause(seconds)) await look().catch(() => null);
}

export async function analysesPage({ project, canWrite, link, signal }) {
  const list = await pagedList(
    "/analyses",
    { project: project.id, limit: 50 },
    {
      Analysis: (analysis) => h("a", { href: link("analyses", analysis.id) }, analysisName(analysis)),
      Kind: (analysis) => analysis.kind,
      Status: (analysis) => [status(analysis.status), " ", h("span", { class: "soft" }, analysis.reused_from ? "reused" : stage(analysis))],
      Submitted: (analysis) => when(analysis.created_at),
    },
    empty("No analyses yet. ", h("a", { href: link("files") }, "Upload your files"), ", then start one."),
  );
  repeat(3, signal, list.refresh);
  return [heading("Analyses", null, canWrite && h("a", { class: "button primary", href: link("new") }, "New analysis")), card(null, list)];
}

export async function analysisPage(context) {
  const { item, canWrite, link, reload } = context;
  const route = `/analyses/${item}`;
  const analysis = await get(route);
  const cancel = () => action("Cancel", () => change("POST", `${route}/cancel`).then(reload), { question: "Stop this analysis?", style: "" });
  const remove = async () => (await change("DELETE", route), (location.hash = link("analyses")));
  const report = analysis.files["report.html"] && h("a", { class: "button", href: `${PREFIX}${route}/files/report.html` }, "Download report");
  const reused = analysis.reused_from && [" · the result of ", h("a", { href: link("analyses", analysis.reused_from) }, "identical earlier work")];
  offer(...(hasEnded(analysis) ? ["DELETE", route] : ["POST", `${route}/cancel`]));
  return [
    heading(
      analysisName(analysis),
      [status(analysis.status), ` · ${analysis.kind} · ${when(analysis.created_at)}`, reused],
      report,
      canWrite && (hasEnded(analysis) ? action("Delete", remove, { question: "Delete this analysis and its results?", style: "" }) : cancel()),
    ),
    analysis.error && errorBox(analysis.error),
    !hasEnded(analysis) && liveProgress(analysis, context),
    analysis.status === "succeeded" && (await results(analysis, context)),
    folded("Inputs and parameters", provenance(analysis)),
    logView(route),
  ];
}

function liveProgress(analysis, { signal, reload }) {
  const [bar, note] = [h("progress", { "aria-label": "Progress" }), h("small", { "aria-live": "polite" })];
  const update = (seen) => {
    bar.value = seen.progress.fraction;
    show(note, seen.status === "queued" ? "Waiting for a worker. You can leave this page." : `Stage: ${stage(seen)}`);
  };
  update(analysis);
  repeat(0.2, signal, async () => {
    const seen = await get(`/analyses/${analysis.id}`, { wait: 1 }, signal);
    return seen.status === analysis.status ? update(seen) : reload();
  });
  return card(null, bar, note);
}

async function results(analysis, { project, signal }) {
  const route = `/analyses/${analysis.id}`;
  const [kind, figures] = await Promise.all([get(`/kinds/${analysis.kind}`), get(`${route}/files/figures.json`).catch(() => [])]);
  const { quality = {}, ...summary } = analysis.summary;
  const doubts = Object.entries(quality).flatMap(([sample, { failures, warnings }]) => [
    ...failures.map((text) => h("div", {}, status("fail"), ` ${sample}: ${text}`)),
    ...warnings.map((text) => h("div", {}, status("warn"), ` ${sample}: ${text}`)),
  ]);
  const files = table(Object.values(analysis.files).filter((file) => file.name !== "figures.json"), {
    File: (file) => h("a", { href: `${PREFIX}${route}/files/${file.name}` }, file.name),
    Content: (file) => kind.files.find(({ name }) => name === file.name)?.help ?? "Figures, methods, parameters and versions, in one file.",
    Size: (file) => bytes(file.size),
    "": (file) => [linkButton(file), file.format === "model" && project.role === "administrator" && shareButton(file)],
  });
  return [
    doubts.length > 0 && card("Quality", doubts.slice(0, 20), doubts.length > 20 && h("small", {}, "The Samples page lists the rest.")),
    figures.length > 0 && card(null, figureGrid(figures, signal)),
    analysis.tables.marks?.rows > 0 && locusView(analysis),
    tableViews(analysis, kind),
    card("Files", files),
    folded("Summary", facts(summary), kind.citation && h("p", { class: "soft" }, `Please cite: ${kind.citation}`)),
  ];
}

let plotting;

function figureGrid(figures, signal) {
  const load = (src) => new Promise((onload, onerror) => document.head.append(h("script", { src, onload, onerror })));
  const grid = h("div", { class: "figures" });
  plotting ??= Promise.all([load("/static/plotly.js"), load("/static/figures.js")]);
  plotting.then(
    async () => {
      while (!grid.isConnected && !signal.aborted) await pause(0.02);
      drawFigures(grid, figures);
      signal.addEventListener("abort", () => grid.querySelectorAll(".js-plotly-plot").forEach((plot) => Plotly.purge(plot)));
    },
    () => ((plotting = null), show(grid, errorBox("The figures could not be loaded. Reload the page."))),
  );
  return grid;
}

function provenance({ input_files, params, versions, metadata }) {
  const inputs = table(input_files, { File: (file) => file.name, Size: (file) => bytes(file.size), "SHA-256": (file) => h("code", {}, file.sha256) });
  return [inputs, h("br"), facts({ parameters: params, versions, ...(Object.keys(metadata).length && { metadata }) })];
}

function logView(route) {
  const text = h("pre");
  const view = folded("Log", text);
  view.addEventListener("toggle", async () => view.open && show(text, await get(`${route}/log`).then((log) => log || "Nothing has run yet.", (error) => error.message)));
  return view;
}
