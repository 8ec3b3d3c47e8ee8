// Asks the aggregator under /api/v1/.

export const PATIENCE_MS = 8000;

// The aggregator has answered, but with an error. `status` is the one of HTTP.
export class Refusal extends Error {}

let underWay = new AbortController();

// Makes the queries in progress fail with an AbortError, so that a late reply is never shown.
export function cancelQueries() {
  underWay.abort();
  underWay = new AbortController();
}

// The token comes as "#token=...", which a browser never sends, so that it reaches no log.
export function takeToken(previousUrl) {
  const [, token] = location.hash.match(/^#token=(\w*)$/) ?? [];
  if (token === undefined) return;
  sessionStorage.token = token;
  history.replaceState(null, "", previousUrl ?? location.pathname);
}

export async function ask(query, fields = {}) {
  const cancelled = underWay.signal;
  const headers = sessionStorage.token ? {Authorization: `Bearer ${sessionStorage.token}`} : {};
  const signal = AbortSignal.any([cancelled, AbortSignal.timeout(PATIENCE_MS)]);
  const response = await fetch(`api/v1/${query}?${new URLSearchParams(fields)}`, {headers, signal});
  const reply = await response.json();
  cancelled.throwIfAborted();
  if (!response.ok) throw Object.assign(new Refusal(reply.error.message), {status: response.status});
  return reply;
}

// The last page of a reply, with the lists of all its pages joined. `fieldsAfter` can change the
// request as those grow.
export async function askAll(query, fields = {}, fieldsAfter = () => ({})) {
  const all = await ask(query, fields);
  while (all.next_page_token) {
    const page = await ask(query, {...fields, ...fieldsAfter(all), page_token: all.next_page_token});
    delete all.next_page_token;
    for (const [name, value] of Object.entries(page))
      all[name] = Array.isArray(value) ? all[name].concat(value) : value;
  }
  return all;
}
