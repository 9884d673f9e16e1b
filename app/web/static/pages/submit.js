/* A form for each kind, made from its declaration. */

import { change, get, getAll, offer } from "../api.js";
import { bytes, card, field, folded, form, h, heading, select, when, withCode, words } from "../dom.js";

const REPORTS = ["report.html", "figures.json"];

export async function kindsPage({ link }) {
  const kinds = Object.values(await get("/kinds"));
  const choice = (kind) => h("a", { class: "card", href: link("new", kind.name) }, h("h3", {}, kind.name), h("small", {}, kind.help));
  return [heading("New analysis", "What would you like to find out?"), h("div", { class: "grid" }, kinds.map(choice))];
}

export async function submitPage({ project, item, link }) {
  const [kind, files] = await Promise.all([get(`/kinds/${item}`), usableFiles(project)]);
  const roles = kind.inputs.map((role) => roleControl(role, filesFor(role, files), link));
  const { seed, ...others } = kind.params.properties;
  const parameters = Object.entries({ ...others, seed }).map(([name, schema]) => parameterControl(name, schema));
  const title = h("input", { maxlength: 200 });
  const given = (controls) => Object.fromEntries(controls.map((each) => [each.name, each.value()]).filter(([, value]) => value !== undefined));
  const request = () => ({
    kind: kind.name,
    project: project.id,
    inputs: given(roles),
    params: given(parameters),
    metadata: title.value ? { name: title.value } : {},
  });
  offer("POST", "/analyses", request);

  const grid = (controls, style = "grid wide") => h("div", { class: style }, controls.map((each) => each.element));
  // Where a sample can be given in several forms, none is required, and all belong in view.
  const hasForms = !kind.inputs.some((role) => role.sample && role.required);
  const isMain = ({ required, sample, name }) =>
    required || name === "alignments" || (name === "reference" && kind.inputs.some((role) => role.name.endsWith("alignments"))) || (hasForms && Boolean(sample) && sample !== "control");
  const [needed, optional] = [true, false].map((main) => roles.filter((_, index) => isMain(kind.inputs[index]) === main));
  const content = [
    card("Inputs", grid(needed.length ? needed : optional)),
    needed.length > 0 && optional.length > 0 && folded(`Optional inputs: ${optional.map((each) => words(each.name)).join(", ")}`, grid(optional)),
    card("Parameters", grid([{ element: field("Name (optional)", title, "To recognise this analysis by.") }, ...parameters], "grid")),
  ];
  const submit = async () => (location.hash = link("analyses", (await change("POST", "/analyses", request())).id));
  return [heading(kind.name, kind.help), form(content, "Run", submit, {})];
}

/** The project's files and the lab's shared ones, each with a label that tells it from its namesakes. */
async function usableFiles(project) {
  const [own, shared, analyses] = await Promise.all([
    getAll("/files", { project: project.id }),
    getAll("/files", { shared: true }),
    getAll("/analyses", { project: project.id, status: "succeeded" }),
  ]);
  const origins = new Map(analyses.map((each) => [each.id, `${analysisName(each)}, ${when(each.created_at)}`]));
  const kinds = new Map(analyses.map((each) => [each.id, each.kind]));
  const origin = (file) => (file.project !== project.id ? "shared" : (origins.get(file.analysis) ?? bytes(file.size)));
  return [...own, ...shared.filter((file) => file.project !== project.id)]
    .filter((file) => !(file.analysis && REPORTS.includes(file.name)) && !file.name.endsWith(".fai"))
    .sort((first, second) => Boolean(first.analysis) - Boolean(second.analysis))
    .map((file) => ({ ...file, kind: kinds.get(file.analysis), label: `${file.name} (${origin(file)})` }));
}

/** Results of a kind that the role's help names come first, as a project soon holds dozens of tables. */
function filesFor(role, files) {
  const named = role.help.match(/(?<=(?:table of|model from) `?)[\w-]+/g) ?? [];
  const fits = (file) => named.includes(file.kind);
  return files.filter((file) => role.formats.includes(file.format)).sort((first, second) => fits(second) - fits(first));
}

export function analysisName(analysis) {
  const samples = Object.keys(analysis.summary?.quality ?? {});
  const subject = samples.length > 2 ? `${samples.length} samples` : samples.join(" and ");
  return String(analysis.metadata.name ?? (subject ? `${analysis.kind} of ${subject}` : analysis.kind));
}

function roleControl({ name, required, many, formats, help }, files, link) {
  const control = { name, value: () => undefined };
  const group = (content) => h("fieldset", { class: "field", name }, h("legend", {}, words(name)), h("div", { class: "choices" }, content), h("small", {}, withCode(help)));
  if (!files.length) {
    return { ...control, element: group(h("span", { class: "soft" }, `No ${formats.slice(0, 3).join(" or ")} file yet. `, h("a", { href: link("files") }, "Upload one"))) };
  }
  if (many) {
    const boxes = files.map((file) => h("input", { type: "checkbox", value: file.id }));
    const ticked = () => boxes.filter((box) => box.checked).map((box) => box.value);
    const element = group(boxes.map((box, index) => h("label", {}, box, files[index].label)));
    return { ...control, element, value: () => (ticked().length ? ticked() : undefined) };
  }
  const only = required && files.length === 1 && formats.length === 1 ? files[0].id : "";
  const menu = select(name, [["", required ? "Choose a file" : "None"], ...files.map((file) => [file.id, file.label])], only);
  return { ...control, element: field(words(name), menu, help), value: () => menu.value || undefined };
}

/** Only what differs from the default is sent. The server checks it, and says what is wrong. */
function parameterControl(name, schema) {
  const shape = (schema.anyOf ?? [schema]).find((option) => option.type !== "null");
  const isList = shape.type === "array";
  const initial = isList ? (schema.default ?? []).join("\n") : String(schema.default ?? "");
  const choices = shape.type === "boolean" ? [true, false] : shape.enum;
  const isNumber = ["integer", "number"].includes((isList ? shape.items : shape).type);
  let input;
  if (choices) {
    const options = choices.map((choice) => [String(choice), typeof choice === "boolean" ? (choice ? "yes" : "no") : choice]);
    input = select(name, schema.default == null ? [["", "Automatic"], ...options] : options, initial);
  } else if (isList) {
    input = h("textarea", { name, rows: 2 }, initial);
  } else {
    input = h("input", { name, value: initial, ...(isNumber && { type: "number", step: shape.type === "integer" ? 1 : "any" }) });
  }
  const parse = (text) => choices?.find((choice) => String(choice) === text) ?? (isNumber && !Number.isNaN(Number(text)) ? Number(text) : text);
  function value() {
    if (input.value === initial) return undefined;
    if (isList) return input.value.split("\n").map((line) => line.trim()).filter(Boolean).map(parse);
    return input.value === "" ? undefined : parse(input.value);
  }
  return { name, value, element: field(words(name), input, `${schema.description ?? ""}${isList ? " One per line." : ""}`) };
}
