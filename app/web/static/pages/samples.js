import { PREFIX, change, get, getAll, offer } from "../api.js";
import { action, card, empty, facts, field, folded, form, h, heading, select, status, table } from "../dom.js";
import { pagedList } from "./lists.js";

const FILE_COLUMNS = { alignments: ["bam", "sam", "cram"], signal: ["pod5", "fast5", "blow5", "tar", "zip", "folder"] };

export async function samplesPage({ project, canWrite, reload }) {
  const route = `/projects/${project.id}/quality`;
  const [quality, files] = await Promise.all([get(route), getAll("/files", { project: project.id })]);
  const names = new Map(files.map((file) => [file.id, file.name]));
  const saved = await pagedList(
    "/samples",
    { project: project.id },
    {
      Sample: (sample) => sample.name,
      Metadata: (sample) => facts(sample.metadata),
      Files: (sample) => Object.values(sample.files).flat().map((id) => names.get(id) ?? "(deleted or shared)").join(", "),
      "": (sample) => canWrite && action("Delete", () => change("DELETE", `/samples/${sample.id}`).then(reload), { question: `Delete ${sample.name}? Its files stay.` }),
    },
    empty("No saved samples. Save them here or from a LIMS to analyse replicates and conditions together."),
  );
  const makeSheet = async () => {
    await change("POST", "/samples/sheets", { project: project.id });
    location.hash = `#/${project.id}/new`;
  };
  const verdicts = table(quality, {
    Sample: (row) => row.sample,
    Verdict: (row) => status(row.verdict),
    Reasons: (row) => row.reasons,
    Numbers: ({ sample, verdict, reasons, ...numbers }) => h("details", {}, h("summary", {}, `${Object.keys(numbers).length} numbers`), facts(numbers)),
  });
  const downloads = Object.entries({ tsv: "TSV", multiqc: "MultiQC" }).map(([format, label]) =>
    h("a", { class: "button", href: `${PREFIX}${route}?format=${format}`, download: format === "tsv" && "quality.tsv" }, label),
  );
  return [
    heading("Samples", null, canWrite && action("Make a sample sheet", makeSheet, { style: "" })),
    card("Saved samples", saved),
    canWrite && folded("Save a sample", sampleForm(project, files, reload)),
    card("Quality", quality.length ? [verdicts, h("div", { class: "toolbar" }, h("span"), downloads)] : empty("Each analysed sample gets a verdict here.")),
  ];
}

function sampleForm(project, files, reload) {
  const text = (name, help) => field(name, h("input", { name, required: name === "name" }), help);
  const menus = Object.entries(FILE_COLUMNS).map(([column, formats]) => {
    const fitting = files.filter((file) => formats.includes(file.format)).map((file) => [file.id, file.name]);
    return field(column, select(column, [["", "None"], ...fitting]));
  });
  const filled = (values) => Object.fromEntries(Object.entries(values).filter(([, value]) => value));
  const request = ({ name, alignments, signal, ...metadata }) => ({ project: project.id, name, metadata: filled(metadata), files: filled({ alignments, signal }) });
  const fields = [text("name", "Saving a name again replaces it."), text("condition"), text("replicate"), text("role", "Such as control. Default: sample."), menus];
  const element = form([h("div", { class: "grid" }, fields), h("br")], "Save", (values) => change("POST", "/samples", request(values)).then(reload), {});
  offer("POST", "/samples", () => request(Object.fromEntries(new FormData(element))));
  return element;
}
