/* Resumable uploads by tus. They go on while other pages are open, and dropping a file again resumes it. */

import { ApiError, pause, send } from "./api.js";
import { bytes, errorBox, h, show } from "./dom.js";

const PART_BYTES = 8 << 20;
const TUS = { "Tus-Resumable": "1.0.0" };
const PASSING_STATUSES = [0, 409, 423, 429, 502, 503, 504];
let queue = Promise.resolve();
let unfinished = 0;

export const uploadList = h("div", { class: "uploads", "aria-live": "polite" });

addEventListener("beforeunload", (event) => unfinished && event.preventDefault());

/** Files go one at a time. Each fires "uploaded" on the window when the server has it. */
export function upload(file, project) {
  const [bar, note] = [h("progress", { max: file.size, value: 0, "aria-label": file.name }), h("small", {}, "Waiting")];
  const entry = uploadList.appendChild(h("div", {}, file.name, bar, note));
  unfinished += 1;
  queue = queue.then(async () => {
    try {
      await transfer(file, project, (offset, remark = "") => {
        bar.value = offset;
        show(note, `${bytes(offset)} of ${bytes(file.size)} ${remark}`);
      });
      entry.remove();
      dispatchEvent(new Event("uploaded"));
    } catch (error) {
      const dismiss = h("button", { class: "quiet", onclick: () => entry.remove() }, "Dismiss");
      show(entry, errorBox([`${file.name} was not uploaded: ${error.message}`, dismiss]));
    }
    unfinished -= 1;
  });
}

async function transfer(file, project, report) {
  const key = `upload ${JSON.stringify([project, file.name, file.size, file.lastModified])}`;
  let offset = 0;
  for (let delaySeconds = 1; ; delaySeconds = Math.min(2 * delaySeconds, 30)) {
    try {
      let id = localStorage.getItem(key);
      offset = id && (await offsetOf(id));
      if (offset === null) {
        [id, offset] = [await begin(file, project), 0];
        localStorage.setItem(key, id);
      }
      for (report(offset); offset < file.size; report(offset)) {
        const headers = { ...TUS, "Upload-Offset": offset, "Content-Type": "application/offset+octet-stream" };
        const body = await file.slice(offset, offset + PART_BYTES).arrayBuffer();
        await send("PATCH", `/uploads/${id}`, { headers, body });
        [offset, delaySeconds] = [offset + body.byteLength, 1];
      }
      return localStorage.removeItem(key);
    } catch (error) {
      if (!(error instanceof ApiError && PASSING_STATUSES.includes(error.status))) throw error;
      report(offset ?? 0, "(interrupted; trying again)");
      await pause(delaySeconds);
    }
  }
}

async function offsetOf(id) {
  try {
    return Number((await send("HEAD", `/uploads/${id}`, { headers: TUS })).headers.get("Upload-Offset"));
  } catch (error) {
    if ([403, 404].includes(error.status)) return null;
    throw error;
  }
}

async function begin(file, project) {
  const encoded = (text) => btoa(String.fromCharCode(...new TextEncoder().encode(text)));
  const metadata = `filename ${encoded(file.name)},project ${encoded(project)}`;
  const response = await send("POST", "/uploads", { headers: { ...TUS, "Upload-Length": file.size, "Upload-Metadata": metadata } });
  return response.headers.get("Location").split("/").pop();
}
