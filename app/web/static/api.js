/* The HTTP API, and a record of the calls behind the current page. */

export const PREFIX = "/api/v1";
export const calls = new Map();
export const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));

export class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export function withQuery(route, query = {}) {
  const given = (Array.isArray(query) ? query : Object.entries(query)).filter(([, value]) => value != null);
  return given.length ? `${route}?${new URLSearchParams(given)}` : route;
}

export async function send(method, route, { headers, ...options } = {}) {
  const response = await fetch(PREFIX + route, { method, headers: { "X-Epipore-Page": "1", ...headers }, ...options }).catch((error) => {
    throw error.name === "AbortError" ? error : new ApiError("The server does not answer. Check the connection, and try again.", 0);
  });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  throw new ApiError(problem.detail ?? `The server answered ${response.status}. Try again shortly.`, response.status);
}

export async function get(route, query, signal) {
  calls.set(route, () => curl("GET", withQuery(route, query)));
  const response = await send("GET", withQuery(route, query), { signal });
  return response.headers.get("content-type").startsWith("text/plain") ? response.text() : response.json();
}

export async function getAll(route, query) {
  const items = [];
  for (let cursor; cursor !== null; ) {
    const page = await get(route, { ...query, limit: 1000, cursor });
    items.push(...page.items);
    cursor = page.next;
  }
  return items;
}

export async function change(method, route, body) {
  const response = await send(method, route, body && { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } });
  return response.status === 204 ? null : response.json();
}

/** Lists a request that the page can make among its calls. */
export function offer(method, route, bodyOf = () => null) {
  calls.set(`${method} ${route}`, () => curl(method, route, bodyOf()));
}

export function curl(method, route, body, extra = "") {
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const verb = ["GET", "POST"].includes(method) && (body || method === "GET") ? "" : ` -X ${method}`;
  const json = body ? ` \\\n  --json ${quoted(JSON.stringify(body))}` : "";
  return `curl -H "Authorization: Bearer $TOKEN"${verb}${extra} \\\n  ${quoted(location.origin + PREFIX + route)}${json}`;
}
