import { PREFIX, calls, change, curl, get } from "../api.js";
import { action, bytes, card, dialog, empty, field, folded, form, h, heading, show, when } from "../dom.js";
import { upload, uploadList } from "../upload.js";
import { pagedList } from "./lists.js";

export async function filesPage({ project, canWrite, signal, link }) {
  const act = (...request) => async () => {
    await change(...request);
    await refresh();
  };
  const usage = h("span", {}, spaceInUse(project));
  const refresh = () => Promise.all([list.refresh(), get(`/projects/${project.id}`).then((now) => show(usage, spaceInUse(now)))]);
  const list = await pagedList(
    "/files",
    { project: project.id, outputs: false },
    {
      Name: (file) => (file.format === "folder" ? file.name : h("a", { href: `${PREFIX}/files/${file.id}/content` }, file.name)),
      Format: (file) => file.format,
      Size: (file) => bytes(file.size),
      Added: (file) => when(file.created_at),
      "": (file) => [
        file.format !== "folder" && linkButton(file),
        project.role === "administrator" && shareButton(file),
        canWrite && action("Delete", act("DELETE", `/files/${file.id}`), { question: `Delete ${file.name}? Finished analyses keep their results.` }),
      ],
    },
    empty("No files yet. An analysis of editing, for one, needs a BAM and its FASTA."),
  );
  addEventListener("uploaded", refresh, { signal });
  calls.set("upload", () => curl("POST", `/files?project=${project.id}`, null, " -F file=@reads.bam"));

  const path = field("Path", h("input", { name: "path", required: true, size: 60 }));
  const register = form(path, "Register", (values) => act("POST", "/files/register", { ...values, project: project.id })());
  return [
    heading("Files", usage, canWrite && h("a", { class: "button primary", href: link("new") }, "New analysis")),
    canWrite && dropZone(project, signal),
    uploadList,
    card(null, list),
    canWrite && folded("Use a file or run folder that is already on the server", register),
  ];
}

function spaceInUse({ used_bytes, quota_bytes }) {
  return `${bytes(used_bytes)}${quota_bytes === null ? "" : ` of ${bytes(quota_bytes)}`} in use`;
}

export function linkButton(file) {
  return action("Link", async () => {
    const { url, expires_at } = await change("POST", `/files/${file.id}/links`, {});
    dialog(`A link to ${file.name}`, h("p", {}, `For IGV or samtools. Whoever has it can read this file until ${when(expires_at)}.`), h("pre", {}, url));
  });
}

export function shareButton(file) {
  const label = () => (file.shared ? "Stop sharing" : "Share with the lab");
  const button = action(label(), async () => {
    file = await change("PATCH", `/files/${file.id}`, { shared: !file.shared });
    button.textContent = label();
  });
  return button;
}

function dropZone(project, signal) {
  const take = (files) => [...files].forEach((file) => upload(file, project.id));
  const picker = h("input", { type: "file", multiple: true, hidden: true, onchange: () => (take(picker.files), (picker.value = "")) });
  const zone = h(
    "div",
    { class: "card drop" },
    h("p", {}, "Drop BAM, POD5, FAST5, FASTA or table files here"),
    h("button", { onclick: () => picker.click() }, "Choose files"),
    h("small", {}, "If an upload breaks off, drop the same file again and it goes on from there. Pack a run folder as tar or zip. Indexes are not needed."),
    picker,
  );
  // The whole window takes a drop: one that missed the zone would make the browser open the file.
  for (const type of ["dragover", "dragleave", "drop"]) {
    const listener = (event) => {
      event.preventDefault();
      zone.classList.toggle("over", type === "dragover");
      if (type === "drop") take(event.dataTransfer.files);
    };
    addEventListener(type, listener, { signal });
  }
  return zone;
}
