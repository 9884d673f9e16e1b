/* A locus with its molecules as rows, from the table `marks` of `molecules`. */

import { get } from "../api.js";
import { card, cell, empty, field, form, h, show, svg } from "../dom.js";

const MAX_MARKS = 10000;
const MAX_MOLECULES = 150;
const FIRST_VIEW_BASES = 5000;
const [WIDTH, LEFT, RIGHT, TOP, ROW, GROUP_GAP] = [1160, 170, 150, 62, 9, 14];
const COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00"];

export function locusView(analysis) {
  const route = `/analyses/${analysis.id}/tables/marks`;
  const [region, picture] = [h("input", { name: "region", size: 30, required: true }), h("div")];
  async function draw() {
    const { rows, next } = await get(route, { region: region.value.trim(), limit: MAX_MARKS });
    const cut = next && h("small", {}, "The region holds more marks than are drawn; narrow it to see the later sites.");
    show(picture, rows.length ? drawing(rows) : empty("No molecule covers a site in this region."), cut);
  }
  const controls = form(field("Region", region), "Show", draw);
  get(route, { limit: 1 }).then(({ rows: [{ chrom, position }] }) => {
    region.value = `${chrom}:${Math.max(position - FIRST_VIEW_BASES, 1)}-${position + FIRST_VIEW_BASES}`;
    controls.requestSubmit();
  });
  return card("Molecules at a locus", controls, picture);
}

function drawing(marks) {
  const all = [...Map.groupBy(marks, (mark) => mark.read_id).values()];
  const share = (molecule) => molecule.reduce((sum, mark) => sum + mark.probability, 0) / molecule.length;
  const molecules = all.filter((_, index) => index % Math.ceil(all.length / MAX_MOLECULES) === 0).sort((a, b) => share(b) - share(a));
  const sites = [...new Set(marks.map((mark) => mark.position))].sort((a, b) => a - b);
  const types = [...new Set(marks.map((mark) => mark.mark))].sort();
  const step = (WIDTH - LEFT - RIGHT) / sites.length;
  const xs = new Map(sites.map((position, index) => [position, LEFT + step * (index + 0.5)]));
  const longestTail = Math.max(1, ...molecules.map(([mark]) => mark.tail_length ?? 0));
  const label = (x, y, text, more) => svg("text", { x, y, fill: "#55627a", ...more }, text);

  const labelled = sites.filter((_, index) => index % Math.ceil(14 / step) === 0);
  const parts = labelled.map((site) => label(0, 0, String(site), { transform: `translate(${xs.get(site)} ${TOP - 10}) rotate(-45)` }));
  parts.push(label(LEFT - 30, TOP - 10, "new"), label(WIDTH - RIGHT + 15, TOP - 10, `tail, up to ${Math.round(longestTail)} nt`));
  let y = TOP;
  for (const [isoform, group] of Map.groupBy(molecules, ([mark]) => mark.isoform_id ?? "no isoform")) {
    parts.push(label(0, y + 4, isoform.slice(0, 22)));
    for (const molecule of group) {
      const [{ read_id, new_probability, tail_length }] = molecule;
      const dot = ({ position, mark, probability }) => {
        const colour = COLOURS[types.indexOf(mark) % COLOURS.length];
        const title = svg("title", {}, `${read_id}: ${mark} at ${position}, probability ${cell(probability)}`);
        return svg("circle", { cx: xs.get(position), cy: y, r: 3.4, fill: colour, "fill-opacity": probability, stroke: colour, "stroke-opacity": 0.45 }, title);
      };
      parts.push(
        svg("line", { x1: xs.get(molecule[0].position) - step / 2, x2: xs.get(molecule.at(-1).position) + step / 2, y1: y, y2: y, stroke: "#e1e6ed" }),
        new_probability !== null && svg("rect", { x: LEFT - 26, y: y - 3.5, width: 12, height: 7, fill: "#1c2430", "fill-opacity": new_probability, stroke: "#c5ccd6" }),
        tail_length !== null && svg("rect", { x: WIDTH - RIGHT + 15, y: y - 2.5, width: (Math.max(tail_length, 0) / longestTail) * (RIGHT - 20), height: 5, fill: "#9aa4b1" }),
        molecule.map(dot),
      );
      y += ROW;
    }
    y += GROUP_GAP;
  }
  parts.push(types.map((type, index) => svg("text", { x: 0, y: 12 + 13 * index, fill: COLOURS[index % COLOURS.length] }, `● ${type}`)));
  const caption = `${molecules.length} of ${all.length} molecules, by isoform. A full dot is a sure mark and an empty one a sure absence. Sites are evenly spaced.`;
  return [svg("svg", { class: "locus", viewBox: `0 0 ${WIDTH} ${y}`, role: "img", "aria-label": caption }, parts), h("small", {}, caption)];
}
