/* Routes the address's #part to a page. A page is a function of a context that gives its elements. */

import { calls, change, get, send } from "./api.js";
import { action, card, dialog, errorBox, field, form, h, heading, show } from "./dom.js";
import { analysesPage, analysisPage } from "./pages/analyses.js";
import { filesPage } from "./pages/files.js";
import { membersPage, projectsPage, tokensPage, usersPage } from "./pages/people.js";
import { samplesPage } from "./pages/samples.js";
import { kindsPage, submitPage } from "./pages/submit.js";

const SERVER_PAGES = { projects: projectsPage, tokens: tokensPage, users: usersPage };
const PROJECT_PAGES = {
  analyses: (context) => (context.item ? analysisPage : analysesPage)(context),
  new: (context) => (context.item ? submitPage : kindsPage)(context),
  files: filesPage,
  samples: samplesPage,
  members: membersPage,
};
let current = new AbortController();

async function render({ keepPlace = false } = {}) {
  current.abort();
  const { signal } = (current = new AbortController());
  const [first, second, item] = location.hash.split("/").slice(1).map(encodeURIComponent);
  const context = { signal, item, reload: () => render({ keepPlace: true }) };
  let content;
  try {
    context.me = await get("/me");
    const projectId = second ? first : (sessionStorage.getItem("project") ?? context.me.project);
    context.project = await get(`/projects/${projectId}`).catch((error) => (second ? Promise.reject(error) : null));
    if (context.project) sessionStorage.setItem("project", context.project.id);
    context.canWrite = context.project?.role !== "viewer";
    context.link = (...parts) => ["#", context.project.id, ...parts].join("/");
    calls.clear();
    const page = second ? PROJECT_PAGES[second] : (SERVER_PAGES[first] ?? (context.project ? analysesPage : projectsPage));
    if (!page) throw new Error("There is no such page.");
    content = await page(context);
  } catch (error) {
    if (error.status === 401) return signal.aborted || showSignIn();
    content = [heading("This page cannot be shown"), card(null, errorBox(error.message), action("Try again", render))];
  }
  if (signal.aborted) return;
  const place = scrollY;
  show(document.body, header(context, second ?? (first || "analyses")), h("main", {}, content));
  scrollTo(0, keepPlace ? place : 0);
  document.querySelector("h1").focus({ preventScroll: true });
}

function header({ me, project, link }, section) {
  const tab = (name, href) => h("a", { href, "aria-current": name.toLowerCase() === section && "page" }, name);
  const signOut = async () => {
    await change("DELETE", "/session");
    sessionStorage.clear();
    await render();
  };
  return h(
    "header",
    {},
    h("a", { class: "brand", href: "#/" }, h("img", { src: "/static/icon.svg", alt: "", width: 24, height: 24 }), "epipore"),
    project && h("strong", {}, project.name),
    project && h("nav", { "aria-label": "Project" }, ["Analyses", "Files", "Samples", "Members"].map((name) => tab(name, link(name.toLowerCase())))),
    h(
      "nav",
      { "aria-label": "Server" },
      tab("Projects", "#/projects"),
      me?.administrator && tab("Users", "#/users"),
      tab("Tokens", "#/tokens"),
      h("button", { class: "quiet", onclick: showCalls }, "Show curl"),
      me && action(`Sign out ${me.name}`, signOut),
    ),
  );
}

function showCalls() {
  const note = h("p", { class: "soft" }, "Set TOKEN to one of your tokens. ", h("a", { href: "/docs" }, "The API's reference"), " has every call.");
  dialog("The calls behind this page", note, [...calls.values()].map((command) => h("pre", {}, command())));
}

function showSignIn() {
  const token = h("input", { name: "token", type: "password", required: true, autocomplete: "current-password", pattern: "[ -~]+" });
  const help = "An administrator gives you one. The first is in the file admin-token of the server's data folder.";
  const signIn = async (values) => {
    await send("POST", "/session", { headers: { Authorization: `Bearer ${values.token.trim()}` } });
    await render();
  };
  const fields = form(field("Token", token, help), "Sign in", signIn, { class: "grid" });
  show(document.body, h("main", { class: "narrow" }, heading("epipore", "RNA editing, modification and turnover"), card(null, fields)));
  token.focus();
}

addEventListener("hashchange", () => render());
render();
