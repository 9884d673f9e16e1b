/* Projects, their members, users and tokens. */

import { change, get, getAll, offer } from "../api.js";
import { action, bytes, card, dialog, field, form, h, heading, select, table, when } from "../dom.js";
import { pagedList } from "./lists.js";

const ROLES = ["viewer", "member", "administrator"];
const text = (label, name, attributes) => field(label, h("input", { name, required: true, ...attributes }));
const optionalNumber = (label, name, value) => text(label, name, { type: "number", min: 0, step: "any", required: false, value });
const numberOrNull = (value, factor = 1) => (value === "" ? null : Math.round(value * factor));

/** A form for one request, which "Show curl" gives as it is filled in. */
function requestForm(fields, label, method, route, bodyOf, done) {
  const element = form(fields, label, async (values) => done(await change(method, route, bodyOf(values))));
  offer(method, route, () => bodyOf(Object.fromEntries(new FormData(element))));
  return element;
}

export async function projectsPage({ me, reload }) {
  const list = await pagedList("/projects", {}, {
    Project: (project) => h("a", { href: `#/${project.id}/analyses` }, project.name),
    "Your role": (project) => project.role,
    Storage: (project) => bytes(project.used_bytes) + (project.quota_bytes === null ? "" : ` of ${bytes(project.quota_bytes)}`),
    "Kept for": (project) => (project.retention_days ? `${project.retention_days} days` : "ever"),
  });
  const create = me.administrator && card("New project", requestForm(text("Name", "name"), "Create", "POST", "/projects", (values) => values, reload));
  return [heading("Projects"), card(null, list), create];
}

export async function membersPage({ me, project, reload }) {
  const route = `/projects/${project.id}`;
  const member = (name) => `${route}/members/${encodeURIComponent(name)}`;
  const canManage = project.role === "administrator";
  const members = table(await get(`${route}/members`), {
    User: ({ user }) => user,
    Role: ({ role }) => role,
    "": ({ user }) => canManage && action("Remove", () => change("DELETE", member(user)).then(reload), { question: `Remove ${user} from this project?` }),
  });
  const add = form([text("User", "user"), field("Role", select("role", ROLES, "member"))], "Save", ({ user, role }) => change("PUT", member(user), { role }).then(reload));
  const limits = [
    optionalNumber("Quota in GB", "quota", project.quota_bytes === null ? null : project.quota_bytes / 1e9),
    optionalNumber("Delete files and analyses after days", "days", project.retention_days),
  ];
  const limitsOf = ({ quota, days }) => ({ quota_bytes: numberOrNull(quota, 1e9), retention_days: numberOrNull(days) });
  return [
    heading("Members", "Viewers read. Members also upload and analyse. Administrators also manage the project."),
    card(null, members),
    canManage && card("Add a member, or change a role", add),
    me.administrator && card("Limits", requestForm(limits, "Save", "PATCH", route, limitsOf, reload), h("small", {}, "Leave a field empty for no limit.")),
  ];
}

export async function usersPage({ reload }) {
  const toggle = (user, key, labels) => action(labels[Number(user[key])], () => change("PATCH", `/users/${user.id}`, { [key]: !user[key] }).then(reload));
  const list = await pagedList("/users", {}, {
    User: (user) => user.name,
    Standing: (user) => (user.disabled ? "disabled" : user.administrator ? "administrator" : "user"),
    Since: (user) => when(user.created_at),
    "": (user) => [toggle(user, "administrator", ["Make administrator", "Make ordinary user"]), toggle(user, "disabled", ["Disable", "Enable"])],
  });
  const welcome = async (user) => {
    const token = await change("POST", "/tokens", { name: "first", user: user.id });
    await reload();
    showToken(token, `${user.name} signs in with this token.`);
  };
  return [heading("Users"), card(null, list), card("New user", requestForm(text("Name", "name"), "Create", "POST", "/users", (values) => values, welcome))];
}

export async function tokensPage({ me, reload }) {
  const users = me.administrator ? await getAll("/users") : [me];
  const list = await pagedList("/tokens", {}, {
    Token: (token) => token.name,
    User: (token) => users.find((user) => user.id === token.user)?.name,
    Made: (token) => when(token.created_at),
    Expires: (token) => when(token.expires_at) || "never",
    "": (token) => action("Revoke", () => change("DELETE", `/tokens/${token.id}`).then(reload), { question: `Revoke ${token.name}? Whatever uses it stops working.` }),
  });
  const fields = [
    text("Purpose", "name"),
    me.administrator && field("User", select("user", users.map((user) => [user.id, user.name]), me.id)),
    optionalNumber("Days until it expires", "days", 365),
  ];
  const request = ({ days, ...values }) => ({ ...values, expires_in_s: numberOrNull(days, 86400) });
  const create = requestForm(fields, "Create", "POST", "/tokens", request, (token) => reload().then(() => showToken(token, "")));
  return [heading("Tokens", "A token signs you in, here and in scripts."), card(null, list), card("New token", create)];
}

function showToken({ token }, note) {
  dialog("The new token", h("p", {}, `${note} Copy it now: it is not shown again.`), h("pre", {}, token));
}
